// Finds the pattern in slow steps: one rank now and then, or another rank each time.
#pragma once

#include "analysis/analyses/verdict.h"

namespace npud::analysis {

// The one that has most of the lost time. Its phrase is empty if none has.
FreeCause MainCause(const std::vector<SlowStep>& steps);

// `steps` are in order, and of the ranks of `stage`. Nothing if they cost little.
std::optional<Stragglers> FindStragglers(const std::vector<SlowStep>& steps,
                                         const std::vector<const RankSteps*>& stage);

}  // namespace npud::analysis
