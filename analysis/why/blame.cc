#include "analysis/why/blame.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <map>

#include "analysis/why/turns.h"
#include "common/api/wording.h"

namespace npud::why {
namespace {

std::string StepLengths(const Excess& mean) {
  return absl::StrCat(mean.actual[Tally::kSteps] > 1.5 ? "Steps took " : "The step took ",
                      PerStep(mean.actual[Tally::kWall], mean.actual), " instead of ",
                      PerStep(mean.usual[Tally::kWall], mean.actual), ". ");
}

// Of a job whose ranks nearly all wait in one place: a rank that waits in another, and where.
std::optional<std::pair<int64_t, StackId>> OddWaiter(const Comparison& comparison, StackId common) {
  const Stacks& stacks = comparison.run().stacks;
  for (const Excess& rank : comparison.ranks()) {
    TimeByStack extra;
    for (const auto& [spot, time] : rank.actual.spots) extra[spot.first] += time;
    for (const auto& [spot, time] : rank.usual.spots) extra[spot.first] -= time;
    const StackId hottest = stacks.Hottest(extra);
    if (hottest != 0 && stacks.PlaceOf(hottest) != stacks.PlaceOf(common) &&
        !stacks.IsCollective(hottest) && extra[hottest] > rank.extra(Tally::kWall) / 2) {
      return std::pair(rank.rank, hottest);
    }
  }
  return std::nullopt;
}

Diagnosis BlameWaiting(const Comparison& comparison, const Excess& mean) {
  const Run& run = comparison.run();
  const double lost_s = mean.extra(Tally::kWall);
  TimeByStack waits;
  double on_device = 0;
  for (const auto& [tally, sign] : {std::pair(&mean.actual, 1), std::pair(&mean.usual, -1)}) {
    for (const auto& [spot, time] : tally->spots) {
      if (!comparison.IsWait(spot)) continue;
      waits[spot.first] += sign * time;
      if (run.MayWaitForDevice(spot)) on_device += sign * time;
    }
  }
  Diagnosis finding;
  finding.where = run.stacks.Where(run.stacks.Hottest(waits));
  finding.flames = Diagnose(comparison, mean).flames;
  finding.needs_capture = run.missing.empty();
  finding.evidence = absl::StrCat("Waiting grew from ", PerStep(mean.usually_waited_s, mean.actual),
                                  " to ", PerStep(mean.waited_s, mean.actual), " in each step. ");
  const Excess& busiest = *std::ranges::max_element(comparison.ranks(), {}, &Excess::own_s);
  if (run.stacks.IsWaitForProcess(run.stacks.Hottest(waits))) {
    finding.evidence += "That is a wait for another of the job's processes.";
    finding.remedy =
        "Ask all of the job's hosts, for all of its roles. If none is slow, their work has grown.";
    finding.is_wait_for_process = true;
  } else if (!run.missing.empty()) {
    finding.is_wait_for_process = !run.others.empty();
    finding.evidence += "They may be waiting for " + run.DescribeMissing() + ".";
    finding.remedy = "Ask all of the job's hosts, with --hostname, --hostfile or --slurm-job.";
  } else if (run.ranks.size() == 1 && !run.has_accelerator &&
             run.ranks[0].record().process().world_size() < 2 &&
             !run.ranks[0].record().process().directs()) {
    finding.cause = Cause::kHostCode;
    finding.needs_capture = false;
    finding.evidence += "It has no peer and no device, so it waited for something of its own.";
    finding.remedy = "Find what that line waits for. 'npuctl stacks --threads' shows every thread.";
  } else if (busiest.own_s > 0.6 * lost_s && busiest.own_s > 1.5 * busiest.error_s) {
    finding.evidence += "There are too few samples to tell whether a rank was late.";
  } else if (const auto odd = run.has_accelerator ? OddWaiter(comparison, run.stacks.Hottest(waits))
                                                  : std::nullopt) {
    absl::StrAppend(
        &finding.evidence, "Rank ", odd->first, " spends that time in native code in ",
        run.stacks.Frame(odd->second),
        ". That is the cause if the line works on the host, and not if it waits for the device.");
  } else if (comparison.ranks().size() == 1 || on_device > lost_s / 5) {
    finding.evidence +=
        "No host was late, so the hosts are not the cause. Their samples cannot tell a slow device "
        "from a slow link.";
  } else {
    finding.cause = Cause::kNetwork;
    finding.evidence += "No rank's own work grew enough to explain that.";
  }
  return finding;
}

Diagnosis BlameAll(const Comparison& comparison, const std::vector<const Rank*>& ranks,
                   std::span<const Cell> cells) {
  const Excess mean = comparison.Mean();
  const double lost_s = mean.extra(Tally::kWall);
  const double wall = mean.actual[Tally::kWall];
  const bool sees_all = comparison.run().missing.empty();
  // If ranks take turns, the mean rank has only its share of the extra work. Longer batches on all
  // ranks also lengthen the waits, but not their share of the step.
  const bool works_more =
      mean.own_s > 3 * mean.error_s && mean.own_s * static_cast<double>(ranks.size()) > lost_s / 2;
  const bool waits_more = mean.waited_s / wall > mean.usually_waited_s / mean.usual[Tally::kWall] +
                                                     0.04 + 1.5 * mean.error_s / wall;
  const bool take_turns = works_more
                              ? ranks.size() > 1 && waits_more &&
                                    mean.own_s < std::min(0.8 * lost_s, lost_s - 2.5 * mean.error_s)
                              : TimeLostToTurns(comparison, ranks, cells) > lost_s / 3;
  Diagnosis finding = works_more ? Diagnose(comparison, mean) : BlameWaiting(comparison, mean);
  if (take_turns && !works_more) finding = Diagnosis{{.flames = std::move(finding.flames)}};
  if (take_turns && IsOrdinaryWork(finding.cause))
    finding.cause = sees_all ? Cause::kImbalance : Cause::kUnknown;
  if ((works_more || take_turns) && ranks.size() > 1) {
    finding.evidence = absl::StrCat(
        "On average, a rank worked ", PerStep(mean.own_s, mean.actual),
        " longer in each step, and waited for ", Percent(mean.waited_s, wall), " of the time. ",
        take_turns ? "The late rank changes from step to step. " : "", finding.evidence);
  }
  finding.evidence = StepLengths(mean) + finding.evidence;
  finding.lost_s = lost_s;
  if (ranks.size() == 1 && works_more && !sees_all) finding.ranks = {ranks[0]->number()};
  finding.needs_capture = finding.needs_capture || finding.cause == Cause::kCompute;
  return finding;
}

}  // namespace

std::string Percent(double part, double whole) {
  return absl::StrFormat("%.0f%%", whole > 0 ? 100 * part / whole : 0);
}

std::string PerStep(double seconds, const Tally& tally) {
  return FormatSeconds(std::max(seconds, 0.0) / std::max(tally[Tally::kSteps], 1.0));
}

std::vector<Diagnosis> BlameLateRanks(const Comparison& comparison) {
  const bool is_with_past = comparison.is_with_past();
  // Ranks that are late in different functions of their own have different problems.
  std::map<std::pair<Cause, std::string>, std::vector<const Excess*>> by_cause;
  for (const Excess* rank : comparison.LateRanks()) {
    // Time that the rank had to spare has cost nothing.
    const double slower_s = is_with_past ? rank->extra(Tally::kWall) : rank->own_s;
    if (rank->own_s < 0.3 * slower_s || slower_s <= 0) continue;
    const Diagnosis own = Diagnose(comparison, *rank);
    const bool has_own_code =
        own.cause == Cause::kHostCode && !own.is_usual_work && !own.where.empty();
    by_cause[{own.cause, has_own_code ? FunctionOf(own.where[0]) : ""}].push_back(rank);
  }
  std::vector<Diagnosis> findings;
  for (const auto& [cause, late] : by_cause) {
    const Excess mean = comparison.Mean(late);
    Diagnosis& finding = findings.emplace_back(Diagnose(comparison, mean));
    for (const Excess* rank : late) finding.ranks.push_back(rank->rank);
    const auto count = static_cast<double>(late.size());
    const auto all = static_cast<double>(comparison.ranks().size());
    // Ranks that are late in the same steps cost no more than one; in different steps, they add up.
    finding.lost_s = is_with_past
                         ? std::min(mean.own_s * count + 2 * mean.error_s, mean.extra(Tally::kWall))
                         : mean.own_s;
    const double wall = mean.actual[Tally::kWall];
    const double others_waited =
        (comparison.Mean().waited_s * all - mean.waited_s * count) / (all - count);
    finding.evidence = absl::StrCat(
        is_with_past ? StepLengths(mean) : "", "Without its waits, ", RanksText(finding.ranks),
        " took ", PerStep(std::min(mean.own_s, finding.lost_s), mean.actual),
        is_with_past ? " more per step than usual" : " more per step than the others",
        late.size() > 1 ? ". Each waited for " : ". It waited for ", Percent(mean.waited_s, wall),
        " of the time, and the others for ", Percent(others_waited, wall), ". ", finding.evidence);
    finding.needs_capture = finding.cause == Cause::kCompute;
    if (comparison.run().is_pipeline && IsOrdinaryWork(finding.cause) && finding.is_usual_work)
      finding.cause = Cause::kPipelineStage;
  }
  return findings;
}

std::vector<Diagnosis> Blame(const Run& run, const std::vector<const Rank*>& ranks,
                             std::span<const Cell> cells, const std::vector<Tally>& usual) {
  const auto comparison = Comparison::WithPast(run, ranks, StepsOf(cells), usual);
  std::vector<Diagnosis> findings = BlameLateRanks(comparison);
  if (findings.empty()) findings.push_back(BlameAll(comparison, ranks, cells));
  return findings;
}

}  // namespace npud::why
