// A whole profile's time by kind, as msprof-analyze's compare divides it.
#pragma once

#include "analysis/model/profile.h"

namespace npud::analysis {

struct Metric {
  const char* key;  // In JSON.
  const char* label;
  double value = 0;
  std::optional<int64_t> count;
  bool is_time = true;  // In microseconds. Any other has its unit in the label.
};

// The same metrics, in the same order, for every profile.
std::vector<Metric> OverallMetrics(const Profile& profile);

}  // namespace npud::analysis
