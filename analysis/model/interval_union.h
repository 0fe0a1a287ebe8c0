#pragma once

#include <algorithm>

#include "analysis/model/profile.h"

namespace npud::analysis {

// The length of a union of intervals, which must come in the order of their starts.
class IntervalUnion {
 public:
  void Add(Ns start, Ns end) {
    if (end <= start) return;
    if (total_ == 0) first_ = last_ = start;
    total_ += std::max<Ns>(0, end - std::max(start, last_));
    last_ = std::max(last_, end);
  }
  void Add(const Span& span) { Add(span.start, span.end); }

  double us() const { return ToMicroseconds(total_); }
  // From the first start to the last end.
  double extent_us() const { return ToMicroseconds(last_ - first_); }
  Ns first() const { return first_; }
  Ns last() const { return last_; }

 private:
  Ns total_ = 0;
  Ns first_ = 0;
  Ns last_ = 0;
};

// How work fills the time. A copy is neither computing nor communication, so it is not `busy`.
struct WorkIntervals {
  IntervalUnion all, busy, computing, communication;

  void Add(const Span& span) {
    all.Add(span);
    if (span.kind == Kind::kCopy) return;
    busy.Add(span);
    (span.kind == Kind::kCollective ? communication : computing).Add(span);
  }
};

}  // namespace npud::analysis
