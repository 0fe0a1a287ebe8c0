#include "analysis/why/batches.h"

#include <absl/strings/str_cat.h>

#include "common/api/step_sizes.h"
#include "common/api/wording.h"

namespace npud::why {
namespace {

constexpr double kSlowBatchRatio = 1.5;
constexpr double kStalledBatchRatio = 3;
constexpr double kLeastBatchStallSeconds = 0.5;
constexpr size_t kMaxBatchStalls = 8;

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

}  // namespace

bool HasBatches(const Rank& rank) {
  return std::ranges::any_of(rank.spans(), &v1::Record::Span::has_attended_tokens);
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

}  // namespace npud::why
