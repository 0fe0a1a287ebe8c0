// Pictures as inline SVG. Each keeps its size whatever the number of ranks.
#pragma once

#include "analysis/reports/report.h"

namespace npud::analysis {

std::string EscapeHtml(const std::string& text);

std::string StepChart(const std::vector<RankBar>& bars);
std::string LinkChart(const std::vector<Link>& links);
std::string DifferenceChart(const std::vector<std::pair<std::string, double>>& differences_ms);

}  // namespace npud::analysis
