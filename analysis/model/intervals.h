// A set of moments.
#pragma once

#include <algorithm>
#include <vector>

#include "analysis/model/profile.h"

namespace npud::analysis {

class Intervals {
 public:
  struct Interval {
    Ns start = 0;
    Ns end = 0;
  };

  // They must come in the order of their starts.
  void Add(Ns start, Ns end) {
    if (end <= start) return;
    if (!parts_.empty() && start <= parts_.back().end) {
      parts_.back().end = std::max(parts_.back().end, end);
    } else {
      parts_.push_back({start, end});
    }
  }

  // In order, and apart from each other.
  const std::vector<Interval>& parts() const { return parts_; }

  // Visits what it has between those two moments.
  void ForEachWithin(Ns start, Ns end, auto visit) const {
    for (auto part = std::ranges::upper_bound(parts_, start, {}, &Interval::end);
         part != parts_.end() && part->start < end; ++part)
      visit(std::max(part->start, start), std::min(part->end, end));
  }

  double UsWithin(Ns start, Ns end) const {
    Ns total = 0;
    ForEachWithin(start, end, [&](Ns from, Ns to) { total += to - from; });
    return ToMicroseconds(total);
  }

  // Removes what `other` has too, and returns that.
  Intervals Take(const Intervals& other) {
    Intervals taken;
    if (other.parts_.empty()) return taken;
    Intervals rest;
    auto first = other.parts_.begin();
    for (const Interval& part : parts_) {
      while (first != other.parts_.end() && first->end <= part.start) ++first;
      Ns at = part.start;
      for (auto each = first; each != other.parts_.end() && each->start < part.end; ++each) {
        rest.Add(at, each->start);
        at = std::min(each->end, part.end);
        taken.Add(std::max(each->start, part.start), at);
      }
      rest.Add(at, part.end);
    }
    *this = std::move(rest);
    return taken;
  }

 private:
  std::vector<Interval> parts_;
};

}  // namespace npud::analysis
