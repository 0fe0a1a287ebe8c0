// Perfetto drops a span that partly overlaps an earlier one of its thread. Profilers write such
// spans, step marks among them, so a merged timeline moves them to further rows.
#pragma once

#include "analysis/model/profile.h"

namespace npud::analysis {

class Lanes {
 public:
  void Add(const std::string& thread, Ns start, Ns end);
  // Call it once, after all spans were added.
  void Assign();
  // 0 for a span that stays on its thread's own row.
  size_t Of(const std::string& thread, Ns start, Ns end) const;

 private:
  using Interval = std::pair<Ns, Ns>;

  std::map<std::string, std::deque<Interval>> spans_;
  std::map<std::string, std::map<Interval, size_t>> moved_;
};

}  // namespace npud::analysis
