#include "daemon/core/step_times.h"

#include <algorithm>
#include <cmath>

namespace npud {
namespace {

constexpr size_t kShownSteps = 32;
constexpr size_t kRecentSteps = 5;
constexpr double kLeastStallSeconds = 10;
constexpr double kStallSteps = 10;
constexpr double kClockResolutionSeconds = 1e-6;
constexpr int64_t kNormalStepsThatEndAStreak = 3;
constexpr int64_t kSlowStepsPerNormalOne = 4;
// The step in which a capture ends holds its stop, and the next may feel its cold caches.
constexpr uint64_t kStepsAfterCapture = 2;

// By nearest rank, so it is always one of the values.
double Quantile(std::vector<double> values, double share) {
  const auto rank = static_cast<ptrdiff_t>(std::ceil(share * static_cast<double>(values.size())));
  std::nth_element(values.begin(), values.begin() + rank - 1, values.end());
  return values[rank - 1];
}

}  // namespace

std::optional<v1::StepTimes> DescribeSteps(const std::vector<double>& seconds,
                                           double seconds_since_step) {
  if (seconds.empty()) return std::nullopt;
  v1::StepTimes times;
  times.set_median_s(Quantile(seconds, 0.5));
  times.set_p99_s(Quantile(seconds, 0.99));
  for (size_t i = seconds.size() - std::min(seconds.size(), kShownSteps); i < seconds.size(); ++i) {
    times.add_latest_s(seconds[i]);
  }
  times.set_stalled(seconds_since_step >
                    std::max(kLeastStallSeconds, kStallSteps * times.median_s()));
  if (seconds.size() >= SlowdownDetector::kLeastBaselineSteps) {
    const auto recent = seconds.end() - kRecentSteps;
    times.set_slowdown(Quantile({recent, seconds.end()}, 0.5) /
                       std::max(Quantile({seconds.begin(), recent}, 0.5), kClockResolutionSeconds));
  }
  return times;
}

void SlowdownDetector::Observe(const StepReader::History& history, bool in_capture) {
  if (in_capture) {
    next_step_ = history.count + kStepsAfterCapture;
    streak_ = {};
  }
  uint64_t step = history.count - history.seconds.size();
  for (const double seconds : history.seconds) {
    if (step++ >= next_step_) Add(seconds);
  }
  next_step_ = std::max(next_step_, history.count);
}

void SlowdownDetector::Add(double seconds) {
  if (baseline_ && seconds > *baseline_ * factor_) {
    ++streak_.slow;
    streak_.normal_in_a_row = 0;
    streak_.seconds += seconds;
    streak_.longest = std::max(streak_.longest, seconds);
    return;
  }
  if (++streak_.normal * kSlowStepsPerNormalOne > streak_.slow ||
      ++streak_.normal_in_a_row == kNormalStepsThatEndAStreak) {
    streak_ = {};
  }
  normal_steps_.push_back(seconds);
  if (normal_steps_.size() > kMostBaselineSteps) normal_steps_.pop_front();
  if (++steps_since_baseline_ < kLeastBaselineSteps) return;
  steps_since_baseline_ = 0;
  baseline_ = std::max(Quantile({normal_steps_.begin(), normal_steps_.end()}, 0.5),
                       kClockResolutionSeconds);
}

std::optional<SlowdownDetector::Slowdown> SlowdownDetector::slowdown() const {
  const double seconds = streak_.seconds - streak_.longest;
  if (!baseline_ || streak_.slow < kLeastSlowSteps || seconds < kLeastSlowSeconds) {
    return std::nullopt;
  }
  return Slowdown{streak_.slow, seconds / static_cast<double>(streak_.slow - 1), *baseline_};
}

}  // namespace npud
