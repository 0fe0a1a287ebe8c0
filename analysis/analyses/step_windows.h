// Cuts a device's time into steps, so that no moment belongs to two of them.
#pragma once

#include "analysis/model/profile.h"

namespace npud::analysis {

struct StepWindow {
  int32_t step = kNoStep;
  Ns start = 0;
  Ns end = 0;
  Ns preparing = 0;  // On an NPU: the wait before `start`, which the vendor keeps apart.
};

// In order of time. A trace without step marks has one, of kNoStep.
std::vector<StepWindow> StepWindows(const Profile& profile);

}  // namespace npud::analysis
