// Runs an analysis with progress, and shows its report.
#pragma once

#include <functional>

#include "analysis/analyze.h"
#include "client/shell/output.h"

namespace npud {

// Returns nothing, with the reason in `error`, if it fails.
std::optional<analysis::Report> RunAnalysis(const std::function<analysis::Report()>& analysis,
                                            std::string& error);
void PrintReport(const analysis::Report& report);
Json ReportAsJson(const analysis::Report& report);

}  // namespace npud
