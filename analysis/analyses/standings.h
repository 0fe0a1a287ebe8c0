// How each rank's steps compare with those of its peers.
#pragma once

#include "analysis/analyses/verdict.h"

namespace npud::analysis {

// One rank's step, against the median of its peers. The times are in microseconds.
struct Standing {
  const RankSteps* rank = nullptr;
  const StepTimes* times = nullptr;
  double extra = 0;         // Of its own work, with the wait before the step.
  double extra_within = 0;  // Without that wait.
  double computing = 0;
  double waited_for = 0;  // How much longer the peers waited in communication.
  double noise = 0;       // What the peers differ by anyway.
  double slack = 0;       // How much longer it waited than the peer that waited least.

  double step_us() const { return std::max(times->total() + times->preparing, 1.0); }
  bool IsMuch(double us) const;
};
using Standings = std::vector<Standing>;

// By step, for the steps that two or more of `peers` have.
std::map<int32_t, Standings> CompareSteps(const std::vector<const RankSteps*>& peers);

// A long delay at the end of the last step, which no later step can show a wait for.
std::optional<SlowStep> FindLateEnd(const Standings& last);

}  // namespace npud::analysis
