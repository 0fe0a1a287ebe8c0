// Says what the host was doing while its device was free.
#pragma once

#include "analysis/analyses/step_windows.h"
#include "analysis/model/intervals.h"
#include "analysis/why/why.h"

namespace npud::analysis {

inline constexpr char kCopyingPhrase[] = "in copies and synchronisation";
inline constexpr char kLaunchingPhrase[] = "launching operators";

struct FreeCause {
  why::Cause cause = why::Cause::kUnknown;
  std::string phrase;  // Such as "in the data loader". No two causes of a step have the same.
  double us = 0;
};
using FreeCauses = std::vector<FreeCause>;  // The largest first.

// For each window. What the trace does not explain is left out.
std::vector<FreeCauses> ExplainFreeTime(const Profile& profile,
                                        const std::vector<StepWindow>& windows, Intervals free);

// Adds up those that have the same phrase.
FreeCauses JoinCauses(FreeCauses causes);

}  // namespace npud::analysis
