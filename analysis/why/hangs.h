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

}  // namespace npud::why
