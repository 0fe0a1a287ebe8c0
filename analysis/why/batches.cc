#include "analysis/why/batches.h"

#include <absl/strings/str_cat.h>

#include "analysis/why/slowness_search.h"
#include "common/api/step_sizes.h"
#include "common/api/wording.h"

namespace npud::why {
namespace {

constexpr double kSlowBatchRatio = 1.5;
constexpr double kStalledBatchRatio = 3;
constexpr double kLeastBatchStallSeconds = 0.5;
constexpr size_t kMaxBatchStalls = 8;
constexpr double kLeastShareOfSlowBatches = 0.25;

struct SlowBatches {
  Cells cells;
  double usual_s = 0;  // For all of them, by their sizes.
  std::string worst;   // A sentence on the one that lost the most.
};

struct BatchSearch {
  std::vector<SlowBatches> stalls;  // Single steps, the worst first.
  SlowBatches others;               // Those that lost less, together.
  Cells normal;
  Cells unjudged;  // Recent, and like no other step.
};

// The span that has the cell's first step. The rank has each of the cells.
const v1::Record::Span& SpanOf(const Rank& rank, const Cell& cell) {
  return **std::prev(
      std::ranges::upper_bound(rank.spans(), cell.steps.first, {}, &v1::Record::Span::first_step));
}

std::string DescribeBatch(const Rank& rank, const Cell& cell, double usual_s) {
  const v1::Record::Span& span = SpanOf(rank, cell);
  const auto part = [&](int64_t tokens, int64_t requests) {
    return tokens <= 0 ? "nothing"
                       : Counted(tokens / span.steps(), "token") + " of " +
                             Counted(std::max<int64_t>(requests / span.steps(), 1), "request");
  };
  return absl::StrCat("Step ", cell.steps.first, " took ", FormatSeconds(cell.mean_s), ", where ",
                      FormatSeconds(usual_s), " is usual for its size. It had ",
                      part(span.prefill_tokens(), span.prefill_requests()), " in prefill, and ",
                      part(span.decode_tokens(), span.decode_requests()), " in decode. ");
}

BatchSearch FindSlowBatches(const Rank& rank, const Cells& cells) {
  std::vector<StepSize> sizes;
  std::vector<double> seconds;
  for (const Cell& cell : cells) {
    const v1::Record::Span& span = SpanOf(rank, cell);
    const auto mean = [&](int64_t total) {
      return static_cast<double>(std::max<int64_t>(total, 0)) / static_cast<double>(span.steps());
    };
    sizes.push_back(
        {mean(span.prefill_tokens()), mean(span.decode_tokens()), mean(span.attended_tokens())});
    seconds.push_back(cell.mean_s);
  }
  const std::vector<double> usual = UsualSeconds(sizes, seconds);
  BatchSearch search;
  std::vector<size_t> slow;
  for (size_t i = 0; i < cells.size(); ++i) {
    if (usual[i] > 0 && seconds[i] <= kSlowBatchRatio * usual[i]) {
      search.normal.push_back(cells[i]);
    } else if (cells[i].is_recent) {
      usual[i] > 0 ? slow.push_back(i) : search.unjudged.push_back(cells[i]);
    }
  }
  std::ranges::stable_sort(slow, std::greater(), [&](size_t i) { return seconds[i] - usual[i]; });
  for (const size_t i : slow) {
    const bool is_stall =
        seconds[i] > std::max(kStalledBatchRatio * usual[i], usual[i] + kLeastBatchStallSeconds);
    SlowBatches& batches = is_stall && search.stalls.size() < kMaxBatchStalls
                               ? search.stalls.emplace_back()
                               : search.others;
    if (batches.cells.empty()) batches.worst = DescribeBatch(rank, cells[i], usual[i]);
    batches.cells.push_back(cells[i]);
    batches.usual_s += usual[i] * cells[i].count();
  }
  std::ranges::sort(search.others.cells, {}, [](const Cell& cell) { return cell.steps.first; });
  return search;
}

}  // namespace

bool HasBatches(const Rank& rank) {
  return std::ranges::any_of(rank.spans(), &v1::Record::Span::has_attended_tokens);
}

// In place of the other searches, which take a longer step to be a slower one.
void SlownessSearch::ExplainSlowBatches() {
  BatchSearch search = FindSlowBatches(*ranks_[0], cells_);
  if (const double wall = WallOf(search.unjudged);
      wall > std::max(kLeastStallSeconds, kLeastNotedShare * recent_wall_)) {
    result.unjudged = absl::StrCat(
        " ", Counted(CountSteps(StepsOf(search.unjudged)), "step"), " of ", FormatSeconds(wall),
        " in all could not be judged, since no other step was of that kind.");
  }
  if (search.normal.empty()) return;
  const std::vector<Tally> normal = SumAll(search.normal);
  search.stalls.push_back(std::move(search.others));
  for (const SlowBatches& slow : search.stalls) {
    const StepSet steps = StepsOf(slow.cells);
    if (steps.empty()) continue;
    // The normal steps, stretched to the size of these.
    std::vector<Tally> usual(normal.size());
    for (size_t i = 0; i < usual.size(); ++i) {
      usual[i].Add(normal[i], slow.usual_s / std::max(normal[i][Tally::kWall], 1e-6));
      usual[i].figures[Tally::kSteps] = static_cast<double>(CountSteps(steps));
      usual[i].samples = normal[i].samples;
    }
    for (Diagnosis& finding : Blame(run_, ranks_, slow.cells, usual)) {
      if (&slow == &search.stalls.back() &&
          finding.lost_s <
              std::max(kLeastUnexplainedSeconds, kLeastShareOfSlowBatches * recent_wall_)) {
        if (finding.lost_s > kLeastNotedShare * recent_wall_) NoteSmallLoss(finding, recent_);
        continue;
      }
      finding.evidence.insert(0, slow.worst);
      Report(std::move(finding), steps);
      Remove(steps);
    }
  }
}

}  // namespace npud::why
