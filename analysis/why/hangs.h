// Explains a job that makes no steps.
#pragma once

#include "analysis/why/run.h"

namespace npud::why {

struct Standstill {
  JobState state = JobState::kIdle;  // Hung; idle; or slow, while a rank is still at work.
  std::string headline;
  std::optional<Finding> finding;
};

// Nothing if all of `ranks` are making steps, or were until they ended.
std::optional<Standstill> ExplainStandstill(const Run& run, const std::vector<const Rank*>& ranks);

// A text that is equal for ranks that stand still in the same way, on any host. Empty if the rank
// has made a step lately.
std::string StandstillOf(const Run& run, const Rank& rank);

}  // namespace npud::why
