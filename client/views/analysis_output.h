// Runs an analysis with progress, and shows its report.
#pragma once

#include "analysis/analyze.h"
#include "client/shell/output.h"

namespace npud {

absl::StatusOr<analysis::Report> RunAnalysis(const std::function<analysis::Report()>& analysis);
void PrintReport(const analysis::Report& report);
Json ReportAsJson(const analysis::Report& report);

}  // namespace npud
