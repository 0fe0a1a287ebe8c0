#include "daemon/core/step_times.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

namespace npud {
namespace {

constexpr size_t kShownSteps = 32;
constexpr double kShownFactor = 1.5;  // Where `npuctl top` says SLOW.
constexpr double kLeastStallSeconds = 10;
constexpr double kStallSteps = 10;
constexpr double kStallUsualSteps = 4;
// For a step of a size that an engine has not had before.
constexpr double kUnknownStepSeconds = 15;
constexpr double kClockResolutionSeconds = 1e-6;
// The step in which a capture ends holds its stop, and the next may feel its cold caches.
constexpr uint64_t kStepsAfterCapture = 2;
constexpr double kLeastSlowSeconds = 2;

constexpr size_t kLeastBaselineSteps = 20;
constexpr size_t kMostBaselineSteps = 200;
constexpr size_t kWarmUpSteps = 10;
constexpr int64_t kLeastSlowSteps = 5;
constexpr int64_t kNormalStepsThatEndAStreak = 3;
constexpr int64_t kSlowStepsPerNormalOne = 4;
// How likely a streak may be, if slow steps come at random as often as in the baseline.
constexpr double kMostStreakChance = 5e-7;

constexpr size_t kLeastBlockSteps = 10;
constexpr size_t kMostBlocks = 256;
constexpr double kLeastMemorySeconds = 600;
constexpr size_t kLeastBaselineBlocks = 4;
constexpr size_t kLeastSlowBlocks = 5;
constexpr size_t kLatestBlocks = 3;
// A rise is clear past this many standard errors. The baseline's weigh more, because a short
// baseline understates how uneven a job is.
constexpr double kRecentErrors = 2.5;
constexpr double kBaselineErrors = 6;
constexpr double kMostBlocksPerSample = 6;
// Longer than a healthy job's runs of long steps.
constexpr int64_t kLongRunSteps = 200;

// By nearest rank, so it is always one of the values.
double Quantile(std::vector<double> values, double share) {
  const auto rank = static_cast<ptrdiff_t>(std::ceil(share * static_cast<double>(values.size())));
  std::nth_element(values.begin(), values.begin() + rank - 1, values.end());
  return values[rank - 1];
}

struct Level {
  double mean = 0;
  double spread = 0;  // The standard deviation, widened if long blocks come in runs.
};

// A block above `cap` counts as `cap`.
Level LevelOf(std::span<const double> blocks, double cap) {
  double sum = 0;
  double squares = 0;
  double squared_jumps = 0;
  double previous = std::min(blocks.front(), cap);
  for (const double block : blocks) {
    const double value = std::min(block, cap);
    sum += value;
    squares += value * value;
    squared_jumps += (value - previous) * (value - previous);
    previous = value;
  }
  const auto count = static_cast<double>(blocks.size());
  const double mean = std::max(sum / count, kClockResolutionSeconds);
  const double variance = squares / count - mean * mean;
  if (variance <= 0 || squared_jumps == 0) return {mean, 0};
  // (1 + r) / (1 - r) blocks make one independent sample, where r correlates neighbours.
  const double blocks_per_sample = 4 * variance * count / squared_jumps - 1;
  return {mean, std::sqrt(variance * std::clamp(blocks_per_sample, 1.0, kMostBlocksPerSample))};
}

}  // namespace

std::optional<v1::StepTimes> DescribeSteps(const StepReader::History& history,
                                           const v1::Process& process) {
  const std::vector<double>& seconds = history.seconds;
  if (seconds.empty()) return std::nullopt;
  v1::StepTimes times;
  times.set_median_s(Quantile(seconds, 0.5));
  times.set_longest_s(std::ranges::max(seconds));
  times.set_p99_s(Quantile(seconds, 0.99));
  for (size_t i = seconds.size() - std::min(seconds.size(), kShownSteps); i < seconds.size(); ++i) {
    times.add_latest_s(seconds[i]);
  }
  const double open_s =
      process.has_seconds_at_work() ? process.seconds_at_work() : process.seconds_since_step();
  times.set_stalled(!process.idle() &&
                    open_s > std::max({kLeastStallSeconds, kStallSteps * times.median_s(),
                                       kStallUsualSteps * process.usual_step_seconds()}));
  if (seconds.size() >= kLeastBaselineSteps) {
    SlowdownDetector detector(kShownFactor);
    detector.Observe({seconds.size(), seconds, history.sizes}, /*in_capture=*/false);
    times.set_slowdown(detector.Ratio());
  }
  return times;
}

double UsualSecondsOfOpenStep(const StepReader::History& history) {
  if (history.sizes.empty() || history.sizes.back().attended_tokens == 0) return 0;
  const double usual = UsualSeconds(history.sizes, history.seconds).back();
  return usual > 0 ? usual : kUnknownStepSeconds;
}

SlowdownDetector::SlowdownDetector(double factor)
    : factor_(factor),
      least_baseline_steps_(kLeastBaselineSteps),
      steps_per_block_(kLeastBlockSteps) {}

void SlowdownDetector::Observe(const StepReader::History& history, bool in_capture) {
  in_capture_ = in_capture;
  if (in_capture) {
    next_step_ = history.count + kStepsAfterCapture;
    streak_ = {};
  }
  std::vector<double> lengths = history.seconds;
  if (!history.sizes.empty() && !lengths.empty() && history.count > next_step_) {
    if (sized_step_seconds_ == 0) sized_step_seconds_ = Quantile(lengths, 0.5);
    const std::vector<double> usual = UsualSeconds(history.sizes, history.seconds);
    for (size_t i = 0; i < lengths.size(); ++i) {
      lengths[i] = sized_step_seconds_ * (usual[i] > 0 ? std::max(lengths[i] / usual[i], 1.0) : 1);
    }
  }
  uint64_t step = history.count - history.seconds.size();
  for (const double seconds : lengths) {
    if (step++ < next_step_) continue;
    AddToStreak(seconds);
    if (step > kWarmUpSteps) AddToBlocks(seconds);
  }
  next_step_ = std::max(next_step_, history.count);
}

void SlowdownDetector::Relearn() {
  SlowdownDetector fresh(factor_);
  fresh.next_step_ = next_step_;
  fresh.least_baseline_steps_ = kMostBaselineSteps;
  *this = std::move(fresh);
}

std::optional<SlowdownDetector::Slowdown> SlowdownDetector::slowdown() const {
  if (in_capture_) return std::nullopt;
  // Without the longest step, so that one pause is never enough.
  const double seconds = streak_.seconds - streak_.longest;
  if (baseline_ && streak_.slow >= baseline_->least_slow_steps && seconds >= kLeastSlowSeconds) {
    return Slowdown{streak_.slow, seconds / static_cast<double>(streak_.slow - 1),
                    baseline_->seconds};
  }
  return FindRise(factor_, kLeastSlowSeconds);
}

double SlowdownDetector::Ratio() const {
  if (baseline_ && streak_.slow >= baseline_->least_slow_steps) {
    return Quantile({steps_.end() - kLeastSlowSteps, steps_.end()}, 0.5) / baseline_->seconds;
  }
  const auto rise = FindRise(1, 0);
  return rise ? rise->mean_seconds / rise->baseline_seconds : 1;
}

void SlowdownDetector::AddToStreak(double seconds) {
  steps_.push_back(seconds);
  if (steps_.size() > kMostBaselineSteps) steps_.pop_front();
  ++steps_since_baseline_;
  if (baseline_ && seconds > baseline_->slow_seconds) {
    ++streak_.slow;
    streak_.normal_in_a_row = 0;
    streak_.seconds += seconds;
    streak_.longest = std::max(streak_.longest, seconds);
    return;
  }
  if (++streak_.normal * kSlowStepsPerNormalOne <= streak_.slow &&
      ++streak_.normal_in_a_row < kNormalStepsThatEndAStreak) {
    return;
  }
  const bool was_long = std::exchange(streak_, {}).slow >= kLeastSlowSteps;
  if (steps_.size() >= least_baseline_steps_ &&
      (was_long || steps_since_baseline_ >= kLeastBaselineSteps)) {
    baseline_ = LearnBaseline();
    steps_since_baseline_ = 0;
  }
}

SlowdownDetector::Baseline SlowdownDetector::LearnBaseline() const {
  const std::vector<double> steps(steps_.begin(), steps_.end());
  const auto warm =
      std::span(steps).subspan(std::min(kWarmUpSteps, steps.size() - kLeastBaselineSteps));
  const double median = std::max(Quantile(steps, 0.5), kClockResolutionSeconds);
  const double low = Quantile(steps, 0.25);
  const double high = Quantile(steps, 0.75);
  double held = 0;  // The highest level that several steps in a row have kept.
  for (size_t i = 0; i + kLeastSlowSteps <= warm.size(); ++i) {
    held = std::max(held, std::ranges::min(warm.subspan(i, kLeastSlowSteps)));
  }
  // On an uneven job, a slow step is also past Tukey's fence, and well past its runs of long steps.
  const double slow_seconds =
      std::max({median * factor_, high + 2 * (high - low), held + (held - median)});

  const auto is_slow = [&](double seconds) { return seconds > slow_seconds; };
  const double share =
      static_cast<double>(std::ranges::count_if(warm, is_slow)) / static_cast<double>(warm.size());
  const double unlikely_steps = std::ceil(std::log(kMostStreakChance) / std::log(share));
  return {median, slow_seconds, std::max(kLeastSlowSteps, static_cast<int64_t>(unlikely_steps))};
}

void SlowdownDetector::AddToBlocks(double seconds) {
  open_block_seconds_ += seconds;
  if (++open_block_steps_ < steps_per_block_) return;
  blocks_.push_back(std::exchange(open_block_seconds_, 0) /
                    static_cast<double>(std::exchange(open_block_steps_, 0)));
  if (blocks_.size() < kMostBlocks) return;
  if (std::reduce(blocks_.begin(), blocks_.end()) * static_cast<double>(steps_per_block_) >=
      kLeastMemorySeconds) {
    blocks_.erase(blocks_.begin());
    return;
  }
  // Short steps get longer blocks, so that a gradual slowdown does not become the baseline.
  for (size_t i = 0; i < kMostBlocks / 2; ++i) {
    blocks_[i] = (blocks_[2 * i] + blocks_[2 * i + 1]) / 2;
  }
  blocks_.resize(kMostBlocks / 2);
  steps_per_block_ *= 2;
}

std::optional<SlowdownDetector::Slowdown> SlowdownDetector::FindRise(double least_factor,
                                                                     double least_seconds) const {
  std::optional<Slowdown> largest;
  const std::span<const double> blocks(blocks_);
  const size_t least_earlier =
      std::max(kLeastBaselineBlocks, least_baseline_steps_ / steps_per_block_);
  for (size_t count = kLeastSlowBlocks; count + least_earlier <= blocks.size();
       count += 1 + count / 8) {
    const auto recent = blocks.last(count);
    const auto earlier = blocks.first(blocks.size() - count);
    // A few checkpoints or stalls, on either side, count as ordinary recent blocks.
    std::array<double, kLeastSlowBlocks> longest;
    std::ranges::partial_sort_copy(recent, longest, std::greater());
    const double cap = longest.back();
    const Level now = LevelOf(recent, cap);
    const Level usual = LevelOf(earlier, cap);
    const auto steps = static_cast<int64_t>(count * steps_per_block_);
    if (now.mean <= usual.mean * least_factor ||
        now.mean * static_cast<double>(steps) < least_seconds) {
      continue;
    }

    const double rise = now.mean - usual.mean;
    const double raised = usual.mean + rise / 4;
    // Steps that never came back down are not varying at random, however much they differ.
    const bool is_unbroken = std::ranges::min(recent) > raised;
    const double noise =
        ((is_unbroken ? 0 : kRecentErrors * now.spread) + kBaselineErrors * usual.spread) *
        std::sqrt(1.0 / static_cast<double>(count) + 1.0 / static_cast<double>(earlier.size()));
    const bool is_clear = rise > noise || (is_unbroken && steps >= kLongRunSteps);
    const bool goes_on = LevelOf(blocks.last(kLatestBlocks), cap).mean > raised;
    if (is_clear && goes_on) {
      largest = {steps, now.mean, usual.mean};
      least_factor = now.mean / usual.mean;
    }
  }
  return largest;
}

}  // namespace npud
