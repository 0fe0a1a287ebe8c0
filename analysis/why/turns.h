// Whether ranks take turns at being late, which no rank's total shows.
#pragma once

#include "analysis/why/comparison.h"
#include "analysis/why/episodes.h"

namespace npud::why {

// The time that the mean rank has lost to the latest one of each step. It is 0 if the ranks' work
// differs no more than the way of measuring explains.
double TimeLostToTurns(const Comparison& comparison, const std::vector<const Rank*>& ranks,
                       std::span<const Cell> cells);

}  // namespace npud::why
