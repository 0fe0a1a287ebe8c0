// The page of 'npuctl why -o'.
#pragma once

#include <map>

#include "analysis/reports/report.h"
#include "analysis/why/why.h"

namespace npud::analysis {

// The answers must have been made with their pictures. `captures` has what --capture added, by job.
void WriteWhyPage(const std::string& path, const std::vector<why::Answer>& answers,
                  const std::map<std::string, Report>& captures, Report& report);

}  // namespace npud::analysis
