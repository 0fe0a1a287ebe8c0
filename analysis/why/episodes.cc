#include "analysis/why/episodes.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace npud::why {
namespace {

using Series = std::vector<double>;

constexpr int64_t kStartUpSteps = 3;
constexpr int64_t kWarmUpSteps = 10;
constexpr size_t kMaxBlocks = 384;
constexpr size_t kMaxPeriod = 128;
constexpr size_t kLeastBlocks = 3;
constexpr size_t kLeastCells = 8;
constexpr double kLeastShiftRatio = 1.1;
constexpr double kClearShiftRatio = 1.5;
constexpr double kLeastShiftScore = 4;  // In standard errors.
// A shift remains without this share of its slowest steps. Single stalls do not.
constexpr double kStallShare = 0.15;
// So many of the latest steps are judged one by one, even if they share a span.
constexpr int64_t kSeparateSteps = 4096;

double MeanOf(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

// Blocks are counted from the end, where the steps matter most.
Series BlockMeans(std::span<const double> values, size_t size) {
  Series means;
  for (size_t at = values.size() % size; at < values.size(); at += size)
    means.push_back(MeanOf(values.subspan(at, size)));
  return means;
}

// From neighbours' differences, so that a change of level adds little to it.
double NoiseOf(std::span<const double> values) {
  double sum = 0;
  for (size_t i = 1; i < values.size(); ++i) sum += std::abs(values[i] - values[i - 1]);
  return 0.89 * sum / static_cast<double>(values.size() - 1);
}

// Of a pattern that repeats, as when a host waits for its device at every tenth step; else 1.
size_t PeriodOf(std::span<const double> values) {
  const auto unevenness = [&](size_t period) {
    return NoiseOf(BlockMeans(values, period)) * std::sqrt(static_cast<double>(period));
  };
  size_t best = 1;
  double least = unevenness(1);
  for (size_t period = 2; period <= std::min(kMaxPeriod, values.size() / (2 * kLeastBlocks));
       ++period) {
    if (const double each = unevenness(period); each < 0.55 * least)
      std::tie(best, least) = std::pair(period, each);
  }
  return best;
}

struct BlockRange {
  size_t first = 0;
  size_t end = 0;
};

std::span<const double> ReferenceFor(std::span<const double> blocks, BlockRange range) {
  return range.first > 0 ? blocks.first(range.first) : blocks.subspan(range.end);
}

// `least` blocks at least, on each side. It ends after `least_end`.
std::optional<BlockRange> SlowestRange(std::span<const double> blocks, size_t least,
                                       size_t least_end) {
  const size_t count = blocks.size();
  Series sums(count + 1);
  std::partial_sum(blocks.begin(), blocks.end(), sums.begin() + 1);
  BlockRange best;
  double best_score = 0;
  for (size_t first = 0; first + least <= count; first = std::max(first + 1, least)) {
    for (size_t end = std::max(first + least, least_end);
         end <= (first > 0 ? count : count - least); ++end) {
      const auto inside = static_cast<double>(end - first);
      const auto outside = static_cast<double>(first > 0 ? first : count - end);
      const double usual = (first > 0 ? sums[first] : sums[count] - sums[end]) / outside;
      const double score =
          ((sums[end] - sums[first]) / inside - usual) / std::sqrt(1 / inside + 1 / outside);
      if (score > best_score) std::tie(best, best_score) = std::pair(BlockRange{first, end}, score);
    }
  }
  if (best_score <= 0) return std::nullopt;
  const auto slow = blocks.subspan(best.first, best.end - best.first);
  const auto reference = ReferenceFor(blocks, best);
  const double usual = MeanOf(reference);
  Series sorted(slow.begin(), slow.end());
  std::ranges::sort(sorted);
  sorted.resize(sorted.size() - std::lround(kStallShare * static_cast<double>(sorted.size())));
  if (MeanOf(slow) < kLeastShiftRatio * usual ||
      best_score < kLeastShiftScore * NoiseOf(reference) ||
      MeanOf(sorted) - usual < 0.25 * (MeanOf(slow) - usual)) {
    return std::nullopt;
  }
  return best;
}

// Skips the blocks at the start that are near the usual level. A slight slowdown keeps them, since
// noise in a few steps would otherwise look like a large one.
size_t FirstSlowBlock(std::span<const double> blocks, BlockRange range) {
  const double usual = MeanOf(ReferenceFor(blocks, range));
  const double slow = MeanOf(blocks.subspan(range.first, range.end - range.first));
  size_t first = range.first;
  if (slow < kClearShiftRatio * usual) return first;
  while (blocks[first] < usual + 0.25 * (slow - usual)) ++first;
  return first;
}

void DropWarmUp(Cells& cells) {
  if (cells.empty()) return;
  const int64_t start = cells[0].steps.first;
  const double usual = MedianStep(cells);
  auto end = cells.begin();
  for (auto cell = cells.begin(); cell != cells.end() && cell->steps.first < start + kWarmUpSteps;
       ++cell) {
    if (cell->steps.first < start + kStartUpSteps || cell->longest_s > 2 * usual) end = cell + 1;
  }
  cells.erase(cells.begin(), end);
}

}  // namespace

Cells CommonSteps(const std::vector<const Rank*>& ranks, double last_s) {
  std::vector<int64_t> edges;
  for (const Rank* rank : ranks) {
    for (const auto* span : rank->spans()) {
      edges.insert(edges.end(), {span->first_step(), span->first_step() + span->steps()});
    }
  }
  if (edges.empty()) return {};
  const auto [first, end] = std::ranges::minmax(edges);
  for (int64_t step = std::max(first, end - kSeparateSteps); step < end; ++step)
    edges.push_back(step);
  std::ranges::sort(edges);
  edges.erase(std::unique(edges.begin(), edges.end()), edges.end());
  Cells cells;
  for (size_t i = 0; i + 1 < edges.size(); ++i) cells.push_back({{edges[i], edges[i + 1]}});
  std::vector<size_t> ranks_with(cells.size());
  for (const Rank* rank : ranks) {
    size_t i = 0;
    for (const auto* span : rank->spans()) {
      const double step_s =
          static_cast<double>(span->wall_us()) / 1e6 / static_cast<double>(span->steps());
      const double ago_s =
          (static_cast<double>(rank->record().age_us()) - static_cast<double>(span->end_us())) /
          1e6;
      for (; i < cells.size() && cells[i].steps.first < span->first_step() + span->steps(); ++i) {
        if (cells[i].steps.first < span->first_step() || span->captured()) continue;
        ++ranks_with[i];
        cells[i].mean_s += step_s / static_cast<double>(ranks.size());
        cells[i].longest_s = std::max(cells[i].longest_s, step_s);
        cells[i].is_recent = cells[i].is_recent || ago_s <= last_s;
      }
    }
  }
  Cells common;
  for (size_t i = 0; i < cells.size(); ++i) {
    if (ranks_with[i] == ranks.size()) common.push_back(cells[i]);
  }
  DropWarmUp(common);
  return common;
}

StepSet StepsOf(std::span<const Cell> cells) {
  StepSet steps;
  for (const Cell& cell : cells) AddSteps(steps, cell.steps);
  return steps;
}

double WallOf(std::span<const Cell> cells) {
  double wall = 0;
  for (const Cell& cell : cells) wall += cell.mean_s * cell.count();
  return wall;
}

bool Contains(const StepSet& steps, const Cell& cell) {
  const auto range = std::ranges::upper_bound(steps, cell.steps.first, {}, &StepRange::end);
  return range != steps.end() && range->first <= cell.steps.first;
}

double MedianStep(std::span<const Cell> cells) {
  Cells sorted(cells.begin(), cells.end());
  std::ranges::sort(sorted, {}, &Cell::mean_s);
  double left = static_cast<double>(CountSteps(StepsOf(cells))) / 2;
  for (const Cell& cell : sorted) {
    if ((left -= cell.count()) <= 0) return cell.mean_s;
  }
  return 0;
}

std::optional<Shift> FindShift(const Cells& cells) {
  if (cells.size() < 2 * kLeastCells) return std::nullopt;
  Series lengths;
  for (const Cell& cell : cells) lengths.push_back(cell.mean_s);
  // One or two stalls are no shift.
  Series sorted = lengths;
  std::ranges::nth_element(sorted, sorted.end() - 3);
  for (double& length : lengths) length = std::min(length, sorted.end()[-3]);

  const size_t period = PeriodOf(std::span(lengths).last(std::min<size_t>(lengths.size(), 2048)));
  const size_t size = period * (lengths.size() / period / kMaxBlocks + 1);
  const Series blocks = BlockMeans(lengths, size);
  const size_t skipped = lengths.size() % size;
  const size_t least = std::max(kLeastBlocks, (kLeastCells + size - 1) / size);
  const size_t first_recent = std::ranges::find_if(cells, &Cell::is_recent) - cells.begin();
  if (blocks.size() < 2 * least || first_recent == cells.size()) return std::nullopt;
  auto range = SlowestRange(blocks, least, first_recent / size + 1);
  if (!range) return std::nullopt;
  if (range->first > 0 && blocks.size() - range->end < least) range->end = blocks.size();
  // A slowdown that has only just begun is filled up to `least` with normal steps before it.
  if (range->first > 0 && range->first + 2 * least > blocks.size())
    range->first = FirstSlowBlock(blocks, *range);
  // A gradual slowdown began before the point at which it is clearest.
  while (range->first >= 2 * least) {
    const auto earlier = SlowestRange(std::span(blocks).first(range->first), least, range->first);
    if (!earlier || earlier->first == 0) break;
    range->first = earlier->first;
  }

  const auto slow = std::span(blocks).subspan(range->first, range->end - range->first);
  const auto reference = ReferenceFor(blocks, *range);
  const size_t width = std::max<size_t>(std::min(slow.size(), reference.size()) / 3, 1);
  double slowest_before = 0;
  for (size_t at = 0; at + width <= reference.size(); ++at) {
    slowest_before = std::max(slowest_before, MeanOf(reference.subspan(at, width)));
  }
  // A job that returns to its old pace, and is then slow again, has two kinds of step.
  const size_t pause = std::max(2 * least, std::min<size_t>(reference.size() / 2, 32));
  const double usual = MeanOf(reference);
  const double slow_s = MeanOf(slow);
  bool has_returned = false;
  for (size_t at =
           std::ranges::find_if(slow, [&](double each) { return each >= slow_s; }) - slow.begin();
       at + pause < slow.size(); ++at) {
    has_returned =
        has_returned || (MeanOf(slow.subspan(at, pause)) < usual + 0.15 * (slow_s - usual) &&
                         at >= pause && MeanOf(slow.subspan(at - pause, pause)) > slow_s);
  }
  return Shift{range->first > 0 ? skipped + range->first * size : 0, skipped + range->end * size,
               range->first == 0, slow_s > 1.1 * slowest_before && !has_returned};
}

}  // namespace npud::why
