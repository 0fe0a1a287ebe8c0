// What the lengths of a process's steps say about it.
#pragma once

#include <deque>
#include <optional>

#include "daemon/core/process.h"

namespace npud {

// Nothing before the first timed step.
std::optional<v1::StepTimes> DescribeSteps(const std::vector<double>& seconds,
                                           double seconds_since_step);

// Notices when steps stay slower than they have lately been.
class SlowdownDetector {
 public:
  static constexpr size_t kLeastBaselineSteps = 20;
  static constexpr size_t kMostBaselineSteps = 200;
  static constexpr int64_t kLeastSlowSteps = 5;
  // Of slow steps, not counting the longest, so that one pause is never enough.
  static constexpr double kLeastSlowSeconds = 2;

  struct Slowdown {
    int64_t steps = 0;
    double mean_seconds = 0;
    double baseline_seconds = 0;
  };

  explicit SlowdownDetector(double factor) : factor_(factor) {}

  // Takes the steps that are new in `history`. Those that a capture has touched are passed over.
  void Observe(const StepReader::History& history, bool in_capture);
  std::optional<Slowdown> slowdown() const;

 private:
  struct Streak {
    int64_t slow = 0;
    int64_t normal = 0;
    int64_t normal_in_a_row = 0;
    double seconds = 0;
    double longest = 0;
  };

  void Add(double seconds);

  double factor_;
  uint64_t next_step_ = 0;
  std::deque<double> normal_steps_;
  std::optional<double> baseline_;
  size_t steps_since_baseline_ = 0;
  Streak streak_;
};

}  // namespace npud
