#include "analysis/why/slowness.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <map>

#include "analysis/why/batches.h"
#include "analysis/why/blame.h"
#include "analysis/why/slowness_search.h"
#include "common/api/wording.h"

namespace npud::why {
namespace {

constexpr double kLeastLostSeconds = 0.3;
constexpr int kMaxShifts = 3;
// When all ranks are alike, nothing but the size of a slowdown tells it from a noisy machine.
constexpr double kLeastRatioIfAlike = 1.25;
constexpr double kSlowStepRatio = 1.5;
constexpr size_t kMaxSingleStalls = 32;
constexpr double kNearShare = 0.6;
// Shares of the time.
constexpr double kLeastShareOfStalls = 0.05;
constexpr double kLeastShareOfSlowSteps = 0.1;

// Batches differ, and hosts wait for their devices now and then.
bool MayBeNormal(const Finding& finding) {
  return finding.ranks.empty() &&
         (IsOrdinaryWork(finding.cause) || finding.cause == Cause::kNetwork);
}

// Where ranks count steps at different moments, one stall shows in two steps in a row.
std::vector<Cells> JoinNeighbours(const Cells& long_steps) {
  std::vector<Cells> stalls;
  for (const Cell& cell : long_steps) {
    if (stalls.empty() || stalls.back().back().steps.end != cell.steps.first ||
        stalls.back().size() == 2)
      stalls.emplace_back();
    stalls.back().push_back(cell);
  }
  return stalls;
}

// The searches may each find a part of one problem.
void JoinEqualFindings(std::vector<Finding>& findings) {
  std::ranges::stable_sort(findings, std::greater(), &Finding::lost_s);
  std::vector<Finding> joined;
  for (Finding& finding : findings) {
    const auto same = std::ranges::find_if(joined, [&](const Finding& each) {
      return each.cause == finding.cause && each.ranks == finding.ranks &&
             each.is_wait_for_process == finding.is_wait_for_process;
    });
    if (same == joined.end()) {
      joined.push_back(std::move(finding));
      continue;
    }
    same->steps = Union(same->steps, finding.steps);
    same->lost_s += finding.lost_s;
    same->began_s_ago = std::max(same->began_s_ago, finding.began_s_ago);
  }
  findings = std::move(joined);
  std::ranges::stable_sort(findings, std::greater(), &Finding::lost_s);
}

void Summarize(Finding& finding, size_t rank_count) {
  const int64_t count = CountSteps(finding.steps);
  const std::string steps =
      count == 1 ? absl::StrCat("in step ", finding.steps[0].first)
                 : absl::StrCat("in ", count, " steps from step ", finding.steps[0].first, " to ",
                                finding.steps.back().end - 1);
  const std::string who = finding.ranks.empty()
                              ? (rank_count == 1 ? "The job lost " : "The ranks lost ")
                              : RanksTitle(finding.ranks) + " cost the job ";
  finding.summary =
      absl::StrCat(who, FormatSeconds(finding.lost_s), " ", PhraseFor(finding.cause), ", ", steps,
                   ". It began ", FormatSeconds(finding.began_s_ago), " ago.");
  if (finding.remedy.empty()) finding.remedy = RemedyFor(finding.cause);
}

}  // namespace

std::vector<Tally> SlownessSearch::SumAll(std::span<const Cell> cells) const {
  const StepSet steps = StepsOf(cells);
  std::vector<Tally> tallies;
  for (const Rank* rank : ranks_) tallies.push_back(rank->Sum(steps));
  return tallies;
}

void SlownessSearch::Report(Finding finding, const StepSet& steps) {
  if (finding.lost_s < kLeastLostSeconds || steps.empty()) return;
  finding.steps = steps;
  finding.began_s_ago =
      ranks_[0]->SecondsSinceStartOf(steps[0].first) + ranks_[0]->record().ending().ago_s();
  result.findings.push_back(std::move(finding));
}

// For a loss that is no finding, but that an all-clear would deny.
void SlownessSearch::NoteSmallLoss(const Finding& finding, const Cells& cells) {
  if (finding.lost_s < std::max(kLeastLostSeconds, kLeastNotedShare * WallOf(cells))) return;
  result.notes.push_back(absl::StrCat(
      "From step ", cells[0].steps.first, ", ",
      finding.ranks.empty() ? "the job lost " : RanksText(finding.ranks) + " cost the job ",
      FormatSeconds(finding.lost_s), " ", PhraseFor(finding.cause), ". That is ",
      Percent(finding.lost_s, WallOf(cells)), " of those steps."));
}

// One core is often slower than another for a moment.
bool SlownessSearch::IsBlip(const Finding& finding, bool is_over) const {
  return finding.cause == Cause::kCompute &&
         finding.lost_s <
             std::max(kLeastStallSeconds, is_over ? kLeastShareOfStalls * recent_wall_ : 0);
}

void SlownessSearch::Remove(const StepSet& steps) {
  std::erase_if(cells_, [&](const Cell& cell) { return Contains(steps, cell); });
}

bool SlownessSearch::IsNotedAsLong(const Cell& cell) const {
  return std::ranges::any_of(long_steps_,
                             [&](const auto& each) { return Contains(each.first, cell); });
}

bool SlownessSearch::ExplainShift() {
  const auto shift = FindShift(cells_);
  if (!shift) return false;
  const std::span<const Cell> all(cells_);
  const auto slow = all.subspan(shift->first, shift->end - shift->first);
  const Cells recent = Filter(slow, &Cell::is_recent);
  const auto reference = shift->is_from_start ? all.subspan(shift->end) : all.first(shift->first);
  if (recent.empty()) return false;
  const StepSet steps = StepsOf(slow);
  const size_t known = result.findings.size();
  for (Diagnosis& finding : Blame(run_, ranks_, recent, SumAll(reference))) {
    const double ratio = WallOf(recent) / (WallOf(recent) - finding.lost_s);
    if (finding.ranks.empty()) {
      if (shift->is_from_start || (MayBeNormal(finding) && !shift->is_unprecedented)) continue;
      // A shared host's speed changes all the time.
      const bool is_slight = finding.cause == Cause::kCpuContention
                                 ? finding.lost_s < kLeastShareOfSlowSteps * recent_wall_
                                 : finding.cause == Cause::kUnknown && ratio < kSlowStepRatio &&
                                       finding.lost_s < kLeastUnexplainedSeconds;
      // A host that waits for its device shows no more of an evaluation or of longer batches.
      const bool was_on_device =
          finding.cause == Cause::kUnknown && finding.needs_capture && shift->end < cells_.size();
      if (is_slight || was_on_device || ratio < kLeastRatioIfAlike) {
        NoteSmallLoss(finding, recent);
        continue;
      }
      if (IsOrdinaryWork(finding.cause) && shift->end < cells_.size() &&
          finding.cause != Cause::kUnknown) {
        result.notes.push_back(
            absl::StrFormat("Steps %d to %d took %.1f times as long, in the job's own "
                            "work. That slowdown has ended.",
                            steps[0].first, steps.back().end - 1, ratio));
        continue;
      }
    } else if (finding.lost_s < (shift->is_from_start ? 0.2 : 0.1) * WallOf(recent) ||
               IsBlip(finding, shift->end < cells_.size())) {
      if (!shift->is_from_start) NoteSmallLoss(finding, recent);
      continue;
    }
    Report(std::move(finding), steps);
  }
  // A slow start that is no rank's fault is a warm-up.
  if (result.findings.size() == known && !shift->is_from_start) return false;
  Remove(steps);
  return true;
}

// Steps that are long enough to be explained one at a time.
void SlownessSearch::ExplainStalls() {
  const double usual_s = MedianStep(cells_);
  const auto is_slow = [&](const Cell& cell) { return cell.longest_s > kSlowStepRatio * usual_s; };
  const auto is_stall = [&](const Cell& cell) {
    return cell.longest_s > std::max(2 * usual_s, usual_s + kLeastStallSeconds);
  };
  std::vector<Cells> stalls = JoinNeighbours(Filter(cells_, is_stall));
  // Of several evaluations, only one may be long enough for a stall.
  const auto is_nearly_stall = [&](const Cell& cell) {
    return cell.longest_s > std::max(2 * usual_s, usual_s + kNearShare * kLeastStallSeconds);
  };
  const size_t count_in_history = JoinNeighbours(Filter(cells_, is_nearly_stall)).size();
  std::erase_if(stalls, [](const Cells& stall) { return !stall.back().is_recent; });
  const Cells normal = Filter(cells_, std::not_fn(is_slow));
  if (stalls.empty() || normal.empty()) return;
  const std::vector<Tally> usual = SumAll(normal);
  std::ranges::stable_sort(stalls, std::greater(), WallOf);
  stalls.resize(std::min(stalls.size(), kMaxSingleStalls));

  struct Series {
    Diagnosis finding;
    StepSet steps;
    size_t count = 0;
  };
  std::map<std::pair<Cause, std::string>, Series> series;
  for (const Cells& stall : stalls) {
    for (Diagnosis& finding : Blame(run_, ranks_, stall, usual)) {
      Series& same = series[{finding.cause,
                             absl::StrCat(finding.ranks.empty(),
                                          IsOrdinaryWork(finding.cause) && !finding.where.empty()
                                              ? FunctionOf(finding.where.back())
                                              : "")}];
      same.steps = Union(same.steps, StepsOf(stall));
      if (same.count++ == 0) {
        same.finding = std::move(finding);
        continue;
      }
      same.finding.lost_s += finding.lost_s;
      std::vector<int64_t> ranks;
      std::ranges::set_union(same.finding.ranks, finding.ranks, std::back_inserter(ranks));
      same.finding.ranks = std::move(ranks);
    }
  }
  for (auto& [key, each] : series) {
    auto& [finding, steps, count] = each;
    if ((MayBeNormal(finding) || finding.cause == Cause::kImbalance) &&
        (count_in_history > 1 || finding.is_usual_work)) {
      // They may still be part of a shift, as on a host that seldom waits for its device.
      long_steps_.emplace_back(
          steps, absl::StrCat(Counted(static_cast<int64_t>(count), "long step"), " took ",
                              FormatSeconds(finding.lost_s), " more, with no rank late",
                              finding.where.empty() ? "" : ", in " + finding.where[0],
                              ". An evaluation or a wait for a device can cause this."));
      continue;
    }
    Remove(steps);
    if (count >= 3 && finding.lost_s < kLeastShareOfStalls * recent_wall_) {
      result.notes.push_back(absl::StrCat(RanksTitle(finding.ranks), " lost ",
                                          Percent(finding.lost_s, recent_wall_), " of the time ",
                                          PhraseFor(finding.cause), "."));
      continue;
    }
    if (count > 1)
      finding.evidence =
          absl::StrCat("It happened ", count, " times; this is the longest. ", finding.evidence);
    if (count >= 3 && finding.ranks.size() > std::max<size_t>(ranks_.size() / 2, 1)) {
      finding.ranks.clear();
      if (IsOrdinaryWork(finding.cause)) finding.cause = Cause::kImbalance;
    }
    Report(std::move(finding), steps);
  }
}

void SlownessSearch::NoteLongSteps() {
  for (auto& [steps, note] : long_steps_) {
    if (std::ranges::count(cells_, steps.back().end,
                           [](const Cell& cell) { return cell.steps.end; }) > 0) {
      result.notes.push_back(std::move(note));
    }
  }
}

// Steps that are slower than the others again and again, explained together.
void SlownessSearch::ExplainSlowSteps() {
  const Cells recent = Filter(cells_, &Cell::is_recent);
  Cells sorted = recent;
  std::ranges::sort(sorted, {}, &Cell::mean_s);
  if (sorted.size() < 2 * kLeastJudgedSteps) return;
  // The lower quartile is still a normal step when every other one is slow.
  const double limit_s = kSlowStepRatio * sorted[sorted.size() / 4].mean_s;
  const auto is_slow = [&](const Cell& cell) { return cell.mean_s > limit_s; };
  // Steps that only just pass the limit are noise, beside those that hold most of the loss.
  const Cells candidates =
      Filter(sorted, [&](const Cell& cell) { return is_slow(cell) && !IsNotedAsLong(cell); });
  const double usual_s = limit_s / kSlowStepRatio;
  const auto extra_s = [&](const Cell& cell) { return (cell.mean_s - usual_s) * cell.count(); };
  double left_s = 0;
  for (const Cell& cell : candidates) left_s += extra_s(cell) / 2;
  const auto typical = std::ranges::find_if(
      candidates, [&](const Cell& cell) { return (left_s -= extra_s(cell)) <= 0; });
  if (typical == candidates.end()) return;
  const Cells slow = Filter(recent, [&](const Cell& cell) {
    return is_slow(cell) && !IsNotedAsLong(cell) &&
           cell.mean_s - usual_s > (typical->mean_s - usual_s) / 3;
  });
  if (slow.size() < 2) return;
  for (Diagnosis& finding :
       Blame(run_, ranks_, slow, SumAll(Filter(recent, std::not_fn(is_slow))))) {
    if (MayBeNormal(finding) || IsBusyHost(finding) ||
        finding.lost_s < kLeastShareOfSlowSteps * WallOf(recent))
      continue;
    if (finding.cause == Cause::kImbalance && slow.size() < recent.size() / 8) continue;
    Report(std::move(finding), StepsOf(slow));
    Remove(StepsOf(slow));
  }
}

Slowness ExplainSlowness(const Run& run, const std::vector<const Rank*>& ranks, double last_s) {
  Cells cells = CommonSteps(ranks, last_s);
  const Cells recent = Filter(cells, &Cell::is_recent);

  if (recent.empty() || static_cast<double>(CountSteps(StepsOf(cells))) < kLeastJudgedSteps)
    return {};
  SlownessSearch search(run, ranks, std::move(cells));
  if (HasBatches(*ranks[0])) {
    search.ExplainSlowBatches();
  } else {
    search.ExplainStalls();
    for (int i = 0; i < kMaxShifts && search.ExplainShift();) ++i;
    search.NoteLongSteps();
    search.ExplainSlowSteps();
  }
  search.ExplainWhatIsAlwaysSlow();
  Slowness result = std::move(search.result);
  JoinEqualFindings(result.findings);
  for (Finding& finding : result.findings) Summarize(finding, ranks.size());
  result.steps = StepsOf(recent);
  result.wall_s = WallOf(recent);
  return result;
}

}  // namespace npud::why
