// What a device does at each moment of each step.
#pragma once

#include "analysis/analyses/step_windows.h"
#include "analysis/model/intervals.h"
#include "analysis/reports/report.h"

namespace npud::analysis {

struct DeviceTime {
  int device = 0;
  // These three have one entry for each window.
  std::vector<StepTimes> steps;
  std::vector<Strip> strips;
  std::vector<double> fused_us;  // Exposed here, and computing in the vendor's table.
  Intervals free;                // Within the windows, and while they are prepared.
};

// The busiest first. One that the process hardly uses is left out. The CPU counts as one.
std::vector<DeviceTime> MeasureDevices(const Profile& profile,
                                       const std::vector<StepWindow>& windows);

}  // namespace npud::analysis
