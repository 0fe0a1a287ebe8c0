// How far a capture's ranks have come.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "npud/v1/npud.pb.h"

namespace npud {

struct Progress {
  struct Ranks {
    int64_t count = 0;
    v1::RankResult slowest;  // It has captured the fewest steps.
    bool share_start_step = true;
  };

  std::string id;
  std::optional<int64_t> iterations;
  std::map<v1::State, Ranks> by_state;
};

// Takes one pass over the ranks of the hosts' `parts`.
Progress ProgressOf(const std::vector<const v1::Capture*>& parts);

}  // namespace npud
