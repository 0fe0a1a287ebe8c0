// Puts a verdict into words, JSON and pictures.
#pragma once

#include "analysis/analyses/verdict.h"

namespace npud::analysis {

// Adds headlines, notes and JSON, and marks the bars of slow ranks.
void DescribeVerdict(const Verdict& verdict, const std::vector<RankSteps>& ranks, Report& report);
// Adds the heat map, and the timeline of the worst step.
void DrawSteps(const Verdict& verdict, const std::vector<RankSteps>& ranks, Report& report);

// Adds what the traces cannot tell: ranks that they lack, and a delay at their very end.
void DescribeBlindSpots(const Verdict& verdict, Report& report);

// As why advises, but for someone who already has a capture.
const char* RemedyForLateRank(why::Cause cause);

// For a verdict with early ranks: "slower than rank 1, by up to ...".
std::string DescribeSlowMajority(const Verdict& verdict);
inline constexpr char kSlowMajorityRemedy[] =
    "Either they share a fault, or the work is not shared evenly.";

}  // namespace npud::analysis
