// Pictures as inline SVG. Each keeps its size whatever the number of ranks.
#pragma once

#include "analysis/reports/report.h"

namespace npud::analysis {

std::string EscapeHtml(const std::string& text);
// From white at 0 to red at 1.
std::string RedOf(double heat);

std::string StepChart(const std::vector<RankBar>& bars);
// These two are empty if there is nothing to draw.
std::string RankByStepChart(const why::HeatMap& map);
std::string TimelineChart(const StepTimeline& timeline);
std::string LinkChart(const std::vector<Link>& links);
std::string DifferenceChart(const std::vector<std::pair<std::string, double>>& differences_ms);

}  // namespace npud::analysis
