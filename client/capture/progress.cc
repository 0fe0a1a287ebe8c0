#include "client/capture/progress.h"

namespace npud {

Progress ProgressOf(const std::vector<const v1::Capture*>& parts) {
  Progress progress;
  for (const v1::Capture* part : parts) {
    if (part->id().size() > progress.id.size()) progress.id = part->id();
    if (part->options().has_iterations()) progress.iterations = part->options().iterations();
    for (const v1::RankResult& rank : part->ranks()) {
      auto& [count, slowest, share_start_step] = progress.by_state[rank.state()];
      if (count++ == 0) slowest = rank;
      share_start_step = share_start_step && rank.start_step() == slowest.start_step();
      if (rank.steps_captured() < slowest.steps_captured()) slowest = rank;
    }
  }
  return progress;
}

}  // namespace npud
