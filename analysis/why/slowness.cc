#include "analysis/why/slowness.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <map>

#include "analysis/why/batches.h"
#include "analysis/why/blame.h"
#include "analysis/why/turns.h"
#include "common/api/wording.h"

namespace npud::why {
namespace {

constexpr double kLeastJudgedSteps = 5;
constexpr double kLeastLostSeconds = 0.3;
constexpr double kLeastUnexplainedSeconds = 1.2;
constexpr int kMaxShifts = 3;
// When all ranks are alike, nothing but the size of a slowdown tells it from a noisy machine.
constexpr double kLeastRatioIfAlike = 1.25;
constexpr double kSlowStepRatio = 1.5;
constexpr double kLeastStallSeconds = 0.8;
constexpr size_t kMaxSingleStalls = 32;
// Shares of the time.
constexpr double kLeastNotedShare = 0.05;
constexpr double kLeastShareOfStalls = 0.05;
constexpr double kLeastShareOfSlowSteps = 0.1;
constexpr double kLeastShareOfSlowBatches = 0.25;
constexpr double kLeastShareOverPeers = 0.15;

double WallOf(std::span<const Cell> cells) {
  double wall = 0;
  for (const Cell& cell : cells) wall += cell.mean_s * cell.count();
  return wall;
}

Cells Filter(std::span<const Cell> cells, auto is_wanted) {
  Cells wanted;
  std::ranges::copy_if(cells, std::back_inserter(wanted), is_wanted);
  return wanted;
}

bool Contains(const StepSet& steps, const Cell& cell) {
  const auto range = std::ranges::upper_bound(steps, cell.steps.first, {}, &StepRange::end);
  return range != steps.end() && range->first <= cell.steps.first;
}

// Batches differ, and hosts wait for their devices now and then.
bool MayBeNormal(const Finding& finding) {
  return finding.ranks.empty() &&
         (IsOrdinaryWork(finding.cause) || finding.cause == Cause::kNetwork);
}

std::string FunctionOf(const std::string& frame) { return frame.substr(0, frame.find(' ')); }

bool IsBusyHost(const Finding& finding) {
  return finding.ranks.empty() && finding.cause == Cause::kCpuContention;
}

class SlownessSearch {
 public:
  SlownessSearch(const Run& run, const std::vector<const Rank*>& ranks, Cells cells)
      : run_(run),
        ranks_(ranks),
        cells_(std::move(cells)),
        recent_(Filter(cells_, &Cell::is_recent)),
        recent_wall_(WallOf(recent_)) {}

  // Each of these takes the steps that it has explained out of `cells_`.
  bool ExplainShift();
  void ExplainStalls();
  void NoteLongSteps();
  void ExplainSlowSteps();
  void ExplainSlowBatches();
  void ExplainWhatIsAlwaysSlow();

  Slowness result;

 private:
  std::vector<Tally> SumAll(std::span<const Cell> cells) const;
  void ExplainCommonCost(const Comparison& comparison, const Cells& recent);
  void Report(Finding finding, const StepSet& steps);
  void ReportAlwaysLate(Diagnosis finding, StepSet steps);
  bool IsBlip(const Finding& finding, bool is_over) const;
  void NoteSmallLoss(const Finding& finding, const Cells& cells);
  void Remove(const StepSet& steps);
  bool IsNotedAsLong(const Cell& cell) const;

  const Run& run_;
  const std::vector<const Rank*>& ranks_;
  Cells cells_;
  const Cells recent_;
  const double recent_wall_;
  std::vector<std::pair<StepSet, std::string>> long_steps_;  // Each with its note.
};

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
                            "work. That is over.",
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
  // Where ranks count steps at different moments, one stall shows in two steps in a row.
  std::vector<Cells> stalls;
  for (const Cell& cell : Filter(cells_, is_stall)) {
    if (stalls.empty() || stalls.back().back().steps.end != cell.steps.first ||
        stalls.back().size() == 2)
      stalls.emplace_back();
    stalls.back().push_back(cell);
  }
  const size_t count_in_history = stalls.size();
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
                              ". An evaluation does that, and so does a wait for a device."));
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

// In place of the searches above, which take a longer step to be a slower one.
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

void SlownessSearch::ExplainWhatIsAlwaysSlow() {
  // A busy host does not change which rank is late.
  StepSet explained;
  for (const Finding& finding : result.findings) {
    if (!IsBusyHost(finding)) explained = Union(explained, finding.steps);
  }
  const Cells recent =
      Filter(recent_, [&](const Cell& cell) { return !Contains(explained, cell); });
  const StepSet steps = StepsOf(recent);
  if (static_cast<double>(CountSteps(steps)) < kLeastJudgedSteps) return;
  const auto comparison = Comparison::WithPeers(run_, ranks_, steps);
  bool is_explained = false;
  for (Diagnosis& finding : BlameLateRanks(comparison)) {
    const auto late = std::ranges::find(comparison.ranks(), finding.ranks[0], &Excess::rank);
    // A host that still waits for its device much of the time is not what holds the job up.
    double spare_s = 0;
    for (const auto& [spot, time] : late->actual.spots) {
      if (comparison.IsWait(spot) && run_.MayWaitForDevice(spot)) spare_s += time;
    }
    const bool has_time_to_spare =
        spare_s > std::max(0.5 * late->usually_waited_s, 0.25 * WallOf(recent));
    if (has_time_to_spare) continue;
    if (finding.lost_s < kLeastShareOverPeers * WallOf(recent)) {
      if (result.notes.empty()) NoteSmallLoss(finding, recent);
      continue;
    }
    ReportAlwaysLate(std::move(finding), steps);
    is_explained = true;
  }
  if (!is_explained) ExplainCommonCost(comparison, recent);
}

// Steps in which the same function of the same rank was slower still are part of the one problem.
void SlownessSearch::ReportAlwaysLate(Diagnosis finding, StepSet steps) {
  const auto is_part = [&](const Finding& each) {
    return each.ranks == finding.ranks && !each.where.empty() && !finding.where.empty() &&
           FunctionOf(each.where[0]) == FunctionOf(finding.where[0]);
  };
  StepSet whole = steps;
  for (const Finding& each : result.findings) {
    if (is_part(each)) whole = Union(whole, each.steps);
  }
  if (whole != steps) {
    const StepSet recent =
        StepsOf(Filter(recent_, [&](const Cell& cell) { return Contains(whole, cell); }));
    for (Diagnosis& joined : BlameLateRanks(Comparison::WithPeers(run_, ranks_, recent))) {
      if (joined.ranks != finding.ranks) continue;
      std::erase_if(result.findings, is_part);
      finding = std::move(joined);
      steps = recent;
      break;
    }
  }
  finding.evidence += " It has been so from the first step that was judged.";
  Report(std::move(finding), steps);
}

// What all ranks have always done may be as it should be, so only plain waste counts here.
void SlownessSearch::ExplainCommonCost(const Comparison& comparison, const Cells& recent) {
  static const std::map<Cause, double> kLeastShares = {
      {Cause::kDataLoader, 0.45}, {Cause::kGarbageCollection, 0.12}, {Cause::kGilContention, 0.3},
      {Cause::kStorage, 0.3},     {Cause::kCompilation, 0.15},       {Cause::kMemory, 0.3}};
  const Excess mean = comparison.Mean();
  const double wall = mean.actual[Tally::kWall];
  std::map<Cause, Excess> costs;
  for (const auto& [spot, time] : mean.actual.spots) {
    Excess& cost = costs[run_.Read(spot).cause];
    cost.actual.spots[spot] = time;
    cost.own_s += time;
  }
  const size_t known = result.findings.size();
  for (auto& [cause, cost] : costs) {
    if (!kLeastShares.contains(cause) || cost.own_s < kLeastShares.at(cause) * wall ||
        mean.actual.samples < 30)
      continue;
    cost.actual.gil_holders = mean.actual.gil_holders;
    cost.actual.workers = mean.actual.workers;
    cost.actual.threads = mean.actual.threads;
    Finding finding = Diagnose(comparison, cost);
    finding.lost_s = cost.own_s;
    finding.evidence =
        absl::StrCat("That is ", Percent(cost.own_s, wall),
                     " of the mean rank's time, in steps of ", PerStep(wall, mean.actual), ".");
    Report(std::move(finding), StepsOf(recent));
  }
  if (const double throttled = std::min(mean.actual[Tally::kThrottled], wall - mean.waited_s);
      throttled > 0.25 * wall) {
    Report({.cause = Cause::kCpuContention,
            .lost_s = throttled,
            .evidence =
                "A CPU quota held them back for " + Percent(throttled, wall) + " of the time."},
           StepsOf(recent));
  } else if (mean.actual[Tally::kQueued] > 0.25 * wall && result.findings.empty()) {
    result.notes.push_back("The job has no free CPU core for " +
                           Percent(mean.actual[Tally::kQueued], wall) +
                           " of the time. More cores would make the job faster.");
  }
  if (result.findings.size() > known) return;
  if (const double lost_s = TimeLostToTurns(comparison, ranks_, recent);
      lost_s > kLeastShareOverPeers * wall) {
    Report({.cause = Cause::kImbalance,
            .lost_s = lost_s,
            .evidence = "The mean rank waits for others for " + Percent(mean.waited_s, wall) +
                        " of the time. The late rank changes from step to step."},
           StepsOf(recent));
  }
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
