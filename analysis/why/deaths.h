// Finds the rank that brought a job down, among those that its end took with it.
#pragma once

#include "analysis/why/run.h"

namespace npud::why {

// Nothing if no rank has ended, or all that have ended did so as they were meant to.
// `peers_hang` says that the running ranks wait in vain.
std::optional<Finding> ExplainDeath(const Run& run, bool peers_hang);

// Whether its end may be only the result of another rank's end, or of a hang.
bool EndedForAPeer(const Run& run, const Rank& rank);

// The order and the times in which the ranks went, as a sentence.
std::string DescribeEndings(const Run& run);

}  // namespace npud::why
