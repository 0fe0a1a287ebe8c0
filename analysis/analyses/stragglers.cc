#include "analysis/analyses/stragglers.h"

#include <absl/strings/str_cat.h>

#include "common/api/wording.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

// Of the time. Times on a CPU carry its scheduler's noise.
constexpr double kLeastLostShare = 0.03;
constexpr double kLeastLostShareOnCpu = 0.1;
constexpr double kShareOfOneRank = 0.8;  // Of the loss.
constexpr size_t kLeastRepeats = 3;

double LostUs(const std::vector<SlowStep>& steps) {
  double us = 0;
  for (const SlowStep& each : steps) us += each.lost_us;
  return us;
}

std::string WhenText(const std::vector<SlowStep>& steps) {
  if (steps[0].step == kNoStep) return "in this capture";
  std::vector<int64_t> numbers;
  std::set<int64_t> gaps;
  for (const SlowStep& each : steps) {
    if (!numbers.empty()) gaps.insert(each.step - numbers.back());
    numbers.push_back(each.step);
  }
  const bool is_periodic = steps.size() >= kLeastRepeats && gaps.size() == 1 && *gaps.begin() > 1;
  return absl::StrCat(is_periodic ? absl::StrCat("every ", *gaps.begin(), " steps, ") : "",
                      steps.size() == 1 ? "in step " : "in steps ",
                      TruncateList(FormatRanges(numbers)));
}

}  // namespace

FreeCause MainCause(const std::vector<SlowStep>& steps) {
  FreeCauses causes;
  for (const SlowStep& each : steps) causes.push_back({each.cause, each.phrase, each.lost_us});
  causes = JoinCauses(std::move(causes));
  return !causes.empty() && causes[0].us > LostUs(steps) / 2 ? causes[0] : FreeCause();
}

std::optional<Stragglers> FindStragglers(const std::vector<SlowStep>& steps,
                                         const std::vector<const RankSteps*>& stage) {
  if (steps.empty()) return std::nullopt;
  const double total_us = std::ranges::max(stage, {}, &RankSteps::total_us)->total_us();
  Stragglers found{.lost_us = LostUs(steps)};
  found.share = found.lost_us / std::max(total_us, 1.0);
  if (found.share < (stage[0]->platform == Platform::kCpu ? kLeastLostShareOnCpu : kLeastLostShare))
    return std::nullopt;
  std::map<int64_t, std::vector<SlowStep>> by_rank;
  for (const SlowStep& each : steps) by_rank[each.rank].push_back(each);
  const auto& [rank, its] =
      *std::ranges::max_element(by_rank, {}, [](const auto& each) { return LostUs(each.second); });
  const bool is_one_rank = LostUs(its) >= kShareOfOneRank * found.lost_us;
  const FreeCause cause = MainCause(is_one_rank ? its : steps);
  const std::string where = cause.phrase.empty() ? "" : "; the extra time is spent " + cause.phrase;
  found.cause = cause.cause;
  if (is_one_rank) {
    found.ranks = {rank};
    found.share *= LostUs(its) / found.lost_us;
    found.lost_us = LostUs(its);
    found.evidence = absl::StrCat("rank ", rank, " is late ", WhenText(its), where);
    return found;
  }
  found.evidence = absl::StrCat(
      "the late rank changes from step to step: ", Counted(std::ssize(by_rank), "rank"),
      " were late ", WhenText(steps), where);
  if (cause.cause == why::Cause::kCompute) {
    found.cause = why::Cause::kImbalance;
    found.evidence +=
        std::ranges::any_of(stage, &RankSteps::has_experts)
            ? "; the job is a mixture of experts, and the experts may get uneven numbers of tokens"
            : "; sequences of uneven lengths can cause this";
  }
  return found;
}

}  // namespace npud::analysis
