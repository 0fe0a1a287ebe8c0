// The search for what has been slow from the first step, so that no other step shows it.
#include <absl/strings/str_cat.h>

#include <map>

#include "analysis/why/slowness_search.h"
#include "analysis/why/turns.h"

namespace npud::why {
namespace {

constexpr double kLeastShareOverPeers = 0.15;

}  // namespace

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
  finding.evidence += " This has been the case since the first analysed step.";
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
                     " of an average rank's time, in steps of ", PerStep(wall, mean.actual), ".");
    Report(std::move(finding), StepsOf(recent));
  }
  if (const double throttled = std::min(mean.actual[Tally::kThrottled], wall - mean.waited_s);
      throttled > 0.25 * wall) {
    Report({.cause = Cause::kCpuContention,
            .lost_s = throttled,
            .evidence =
                "A CPU quota held them back for " + Percent(throttled, wall) + " of the time."},
           StepsOf(recent));
  } else if (const double queued = std::min(mean.actual[Tally::kQueued], wall);
             queued > std::max(0.25 * wall, kLeastStallSeconds) && result.findings.empty()) {
    result.notes.push_back("The job has no free CPU core for " + Percent(queued, wall) +
                           " of the time. More cores would make the job faster.");
  }
  if (result.findings.size() > known) return;
  if (const double lost_s = TimeLostToTurns(comparison, ranks_, recent);
      lost_s > kLeastShareOverPeers * wall) {
    Report({.cause = Cause::kImbalance,
            .lost_s = lost_s,
            .evidence = "On average, a rank waits for others for " + Percent(mean.waited_s, wall) +
                        " of the time. The late rank changes from step to step."},
           StepsOf(recent));
  }
}

}  // namespace npud::why
