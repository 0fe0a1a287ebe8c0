// The page of 'npuctl why -o'.
#pragma once

#include "analysis/reports/report.h"
#include "analysis/why/why.h"

namespace npud::analysis {

// The answers must have been made with their pictures. `captured` is what --capture added.
void WriteWhyPage(const std::string& path, const std::vector<why::Answer>& answers,
                  const std::vector<std::string>& captured, Report& report);

}  // namespace npud::analysis
