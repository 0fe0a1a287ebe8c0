#include "analysis/analyses/lanes.h"

namespace npud::analysis {

void Lanes::Add(const std::string& thread, Ns start, Ns end) {
  spans_[thread].emplace_back(start, end);
}

void Lanes::Assign() {
  constexpr size_t kMaxLanes = 64;
  for (auto& [thread, spans] : std::exchange(spans_, {})) {
    SortIfNeeded(spans, [](const Interval& a, const Interval& b) {
      return a.first != b.first ? a.first < b.first : a.second > b.second;
    });
    std::vector<std::vector<Ns>> open_ends(kMaxLanes);
    for (const auto& [start, end] : spans) {
      for (size_t lane = 0; lane < kMaxLanes; ++lane) {
        std::vector<Ns>& ends = open_ends[lane];
        while (!ends.empty() && ends.back() <= start) ends.pop_back();
        if (!ends.empty() && ends.back() < end) continue;
        ends.push_back(end);
        if (lane > 0) moved_[thread].try_emplace({start, end}, lane);
        break;
      }
    }
  }
}

size_t Lanes::Of(const std::string& thread, Ns start, Ns end) const {
  const auto moved = moved_.find(thread);
  if (moved == moved_.end()) return 0;
  const auto span = moved->second.find({start, end});
  return span != moved->second.end() ? span->second : 0;
}

}  // namespace npud::analysis
