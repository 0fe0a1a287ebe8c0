// Puts a verdict into words, JSON and pictures.
#pragma once

#include "analysis/analyses/verdict.h"

namespace npud::analysis {

// Adds headlines, notes and JSON, and marks the bars of slow ranks.
void DescribeVerdict(const Verdict& verdict, const std::vector<RankSteps>& ranks, Report& report);
// Adds the heat map, and the timeline of the worst step.
void DrawSteps(const Verdict& verdict, const std::vector<RankSteps>& ranks, Report& report);

}  // namespace npud::analysis
