// How far each rank's clock is from the first rank's.
#pragma once

#include "analysis/model/profile.h"

namespace npud::analysis {

struct RankClock {
  explicit RankClock(const Profile& profile);

  std::string path;
  std::string host;
  // When each collective ended, by its name, its step and its place among those of both.
  std::map<std::tuple<std::string, int32_t, int>, Ns> collective_ends;
  Ns offset = 0;  // Take it from the rank's times.
  std::string basis = "none";
};

// By the offsets that npuctl fetch has recorded in `folder`. What they leave, or all of it if there
// are none, is found from collectives, which end at nearly the same moment on all their ranks.
void AlignClocks(const std::vector<RankClock*>& ranks, const std::string& folder);

}  // namespace npud::analysis
