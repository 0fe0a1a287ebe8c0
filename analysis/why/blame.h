// Says which ranks made some steps slow, and why. The findings have no steps and no summary yet.
#pragma once

#include "analysis/why/causes.h"
#include "analysis/why/episodes.h"

namespace npud::why {

// One for each cause. It is empty if no rank stands out.
std::vector<Diagnosis> BlameLateRanks(const Comparison& comparison);

// For `cells` against the ranks' `usual` tallies. If no rank stands out, it has one finding that
// names none.
std::vector<Diagnosis> Blame(const Run& run, const std::vector<const Rank*>& ranks,
                             std::span<const Cell> cells, const std::vector<Tally>& usual);

std::string Percent(double part, double whole);
// `seconds` over the steps of `tally`.
std::string PerStep(double seconds, const Tally& tally);

}  // namespace npud::why
