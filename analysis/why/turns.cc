#include "analysis/why/turns.h"

#include <cmath>
#include <numeric>

namespace npud::why {
namespace {

constexpr size_t kMostSteps = 256;
constexpr size_t kLeastSteps = 8;

// Each of these two gives the variance of the ranks' work in one step, or 0 if it shows none.

double VarianceFromSamples(const Comparison& comparison, const std::vector<const Rank*>& ranks,
                           std::span<const Cell> cells) {
  constexpr double kLeastScore = 2.5;
  const auto count = static_cast<double>(ranks.size());
  // For each step, the variance of the ranks' waits, less the most that sampling can add to it.
  std::vector<double> spreads;
  double noise_squares = 0;
  for (const Cell& cell : cells) {
    if (cell.count() != 1) continue;
    double sum = 0;
    double squares = 0;
    double noise = 0;
    bool is_sampled = true;
    for (size_t i = 0; i < ranks.size() && is_sampled; ++i) {
      const Tally tally = ranks[i]->Sum({cell.steps});
      const Excess& whole = comparison.ranks()[i];
      const double wall = tally[Tally::kWall];
      is_sampled = tally.samples >= 2 && wall > 0 && whole.actual[Tally::kWall] > 0;
      if (!is_sampled) break;
      const double waited = comparison.WaitIn(tally);
      // What a rank always waits is not a turn, and a wait for a core is not work.
      const double deviation =
          waited + tally[Tally::kQueued] -
          wall * (whole.waited_s + whole.actual[Tally::kQueued]) / whole.actual[Tally::kWall];
      sum += deviation;
      squares += deviation * deviation;
      noise += waited * (wall - waited) / (tally.samples - 1) / count;
    }
    if (!is_sampled) continue;
    spreads.push_back((squares - sum * sum / count) / (count - 1) - noise);
    noise_squares += noise * noise;
  }
  if (spreads.size() < kLeastSteps) return 0;
  // A few steps with a stall are not turns.
  std::ranges::sort(spreads);
  std::ranges::fill(std::span(spreads).last(spreads.size() / 8),
                    spreads[spreads.size() - 1 - spreads.size() / 8]);
  const auto steps = static_cast<double>(spreads.size());
  const double mean = std::accumulate(spreads.begin(), spreads.end(), 0.0) / steps;
  if (mean <= kLeastScore * std::sqrt(2 * noise_squares / (count - 1)) / steps) return 0;
  return mean;
}

// The counter is read only with each sample, so it is added up over a few samples' worth of steps.
double VarianceFromProcessorTime(const Comparison& comparison,
                                 const std::vector<const Rank*>& ranks,
                                 std::span<const Cell> cells) {
  const Excess mean = comparison.Mean();
  const Tally& whole = mean.actual;
  const auto count = static_cast<double>(ranks.size());
  if (comparison.SpinsIn(whole) || whole.samples <= 0 || whole[Tally::kCpu] <= 0) return 0;
  const double period_s = whole[Tally::kWall] * count / whole.samples;
  const double edge_error_s = std::min(period_s, whole[Tally::kWall] / whole[Tally::kSteps]) / 6;
  std::vector<double> variances;
  for (size_t first = 0, end = 0; end < cells.size(); first = end) {
    for (double wall = 0; end < cells.size() && wall < 2.5 * period_s; ++end)
      wall += cells[end].mean_s * cells[end].count();
    const StepSet steps = StepsOf(cells.subspan(first, end - first));
    std::vector<double> used;
    for (const Rank* rank : ranks) used.push_back(rank->Sum(steps)[Tally::kCpu]);
    const double scale =
        std::accumulate(used.begin(), used.end(), 0.0) / count / whole[Tally::kCpu];
    double squares = 0;
    for (size_t i = 0; i < used.size(); ++i)
      squares += std::pow(used[i] - scale * comparison.ranks()[i].actual[Tally::kCpu], 2);
    variances.push_back((squares / (count - 1) - 2 * edge_error_s * edge_error_s) /
                        static_cast<double>(CountSteps(steps)));
  }
  if (variances.size() < kLeastSteps) return 0;
  // The median passes over stalls. Such variances have this one, as a share of their mean.
  std::ranges::sort(variances);
  return std::max(variances[variances.size() / 2], 0.0) / std::pow(1 - 2 / (9 * (count - 1)), 3);
}

}  // namespace

double TimeLostToTurns(const Comparison& comparison, const std::vector<const Rank*>& ranks,
                       std::span<const Cell> cells) {
  if (ranks.size() < 2) return 0;
  const auto latest = cells.last(std::min(cells.size(), kMostSteps));
  const Excess mean = comparison.Mean();
  // Ranks that share too few cores take turns too, but not for their work.
  const bool has_cores = mean.actual[Tally::kQueued] < mean.waited_s / 2;
  const double variance = std::max(has_cores ? VarianceFromSamples(comparison, ranks, latest) : 0,
                                   VarianceFromProcessorTime(comparison, ranks, latest));
  // About the expected greatest of so many normal values.
  const double latest_s = std::sqrt(variance) * 0.82 * std::pow(std::log(ranks.size()), 0.75);
  return std::min(latest_s * static_cast<double>(CountSteps(StepsOf(cells))), mean.waited_s);
}

}  // namespace npud::why
