#include "analysis/why/causes.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <cmath>
#include <map>

#include "common/api/wording.h"

namespace npud::why {
namespace {

struct CauseWords {
  const char* name;
  const char* phrase;
  const char* remedy;
};

// In the order of Cause.
constexpr CauseWords kCauseWords[] = {
    {"data_loader", "in the data loader",
     "Make that code faster, or load further ahead with more workers (num_workers, "
     "prefetch_factor)."},
    {"garbage_collection", "in Python's garbage collection",
     "Call gc.freeze() after start-up. Or call gc.disable(), and gc.collect() in the same step on "
     "all ranks."},
    {"cpu_contention", "waiting for a CPU core",
     "Look on that host for other busy processes, a narrow CPU affinity (taskset -p PID) or a low "
     "CPU quota."},
    {"gil_contention", "waiting for the GIL, which another thread holds",
     "Move that thread's work to another process, or make it do less."},
    {"storage", "reading or writing files",
     "Use faster storage, or do this less often or in the background (as "
     "torch.distributed.checkpoint.async_save does)."},
    {"compilation", "compiling",
     "Run with TORCH_LOGS=recompiles to see what changes. Pad inputs to a few shapes, or mark them "
     "as dynamic."},
    {"memory", "in page faults",
     "Reuse large buffers instead of allocating them again. Check whether the host is short of "
     "memory, or swaps."},
    {"host_code", "in Python code", "Make that code faster, or move it out of the training loop."},
    {"compute", "in operators",
     "Check for larger inputs, extra work such as an evaluation, or a slower processor. 'npuctl "
     "why --capture' shows the operators."},
    {"imbalance", "waiting for whichever rank had the most work in each step",
     "Give the ranks equal work in each step: group or pack samples by length, or balance the "
     "experts."},
    {"pipeline_stage", "in a pipeline stage that is heavier than the others",
     "Move layers from that stage to the others."},
    {"network", "in communication, with no rank late",
     "Check the links between the hosts for errors and other traffic. 'npuctl why --capture' times "
     "each collective."},
    {"collective_mismatch", "in collectives that do not match",
     "Make every rank call the same collectives in the same order: look for a branch or an early "
     "exit that only some take. Then restart the job."},
    {"rank_stopped", "while its process was stopped",
     "Find what stops the process: a signal, a debugger, a container freeze or a paused virtual "
     "machine."},
    {"rank_died", "after a rank died", "Read that rank's log, fix the cause, and restart the job."},
    {"unknown", "for an unknown reason",
     "A capture shows the operators and the collectives. Run 'npuctl why --capture' while a job is "
     "slow."},
};
static_assert(std::size(kCauseWords) == static_cast<size_t>(Cause::kUnknown) + 1);

std::string Count(double number) { return absl::StrFormat("%.0f", std::max(number, 0.0)); }
std::string Duration(double seconds) { return FormatSeconds(std::max(seconds, 0.0)); }

TimeByStack Difference(const TimeByStack& actual, const TimeByStack& usual, auto is_wanted) {
  TimeByStack extra;
  for (const auto& [stack, time] : actual)
    if (is_wanted(stack)) extra[stack] += time;
  for (const auto& [stack, time] : usual)
    if (is_wanted(stack)) extra[stack] -= time;
  return extra;
}

// Causes that the stacks do not show, since the thread is in its usual code.
std::optional<Cause> CauseFromCounters(const Excess& excess, double own_s) {
  if (excess.extra(Tally::kStopped) > own_s / 2) return Cause::kRankStopped;
  if (excess.extra(Tally::kGc) > own_s / 2) return Cause::kGarbageCollection;
  const double kept_from_core = std::max(excess.ExtraContention(), excess.extra(Tally::kThrottled));
  // More work on a busy host also waits longer for a core.
  if (kept_from_core > own_s / 2 && excess.extra(Tally::kCpu) < 0.3 * own_s)
    return Cause::kCpuContention;
  return std::nullopt;
}

// Time in the kernel looks like any other code's.
Cause RefineOrdinaryWork(const Excess& excess, double own_s, Cause cause) {
  const double system_s = excess.extra(Tally::kSystem);
  if (system_s < 0.4 * (own_s - std::max(excess.extra(Tally::kQueued), 0.0)) ||
      system_s < 0.15 * own_s)
    return cause;
  if (excess.extra(Tally::kReadBytes) + excess.extra(Tally::kWrittenBytes) > 50e6 * system_s)
    return Cause::kStorage;
  // A huge page takes up to a millisecond to clear.
  return excess.extra(Tally::kMinorFaults) + excess.extra(Tally::kMajorFaults) > 500 * system_s
             ? Cause::kMemory
             : cause;
}

bool IsUsualWork(const Comparison& comparison, const Excess& excess) {
  const Stacks& stacks = comparison.run().stacks;
  std::map<std::tuple<bool, int32_t, v1::Activity>, std::pair<double, double>> times;
  for (const Tally* tally : {&excess.actual, &excess.usual}) {
    for (const auto& [spot, time] : tally->spots) {
      if (comparison.IsWait(spot)) continue;
      auto& [actual, usual] =
          times[{stacks.IsInModel(spot.first), stacks.FunctionOf(spot.first), spot.second}];
      (tally == &excess.actual ? actual : usual) += time;
    }
  }
  double balance = 0;
  for (const auto& [key, time] : times) {
    const bool is_usual = std::get<0>(key) || time.second > 0.1 * excess.usual[Tally::kWall];
    balance += (is_usual ? 1 : -1) * (time.first - time.second);
  }
  return balance > 0;
}

std::string CounterEvidence(Cause cause, const Excess& excess, bool is_with_past) {
  const auto both = [&](Tally::Figure figure, auto format) {
    return absl::StrCat(format(excess.actual[figure]), is_with_past ? " instead of " : ", against ",
                        format(excess.usual[figure]), is_with_past ? "" : " on the others");
  };
  const auto bytes = [](double count) {
    return FormatBytes(static_cast<int64_t>(std::clamp(count, 0.0, 1e18)));
  };
  switch (cause) {
    case Cause::kGarbageCollection:
      return absl::StrCat(Count(excess.actual[Tally::kCollections]), " collections took ",
                          both(Tally::kGc, Duration), ".");
    case Cause::kCpuContention:
      return absl::StrCat(
          "It was ready to run, but had no core, for ", both(Tally::kQueued, Duration), ".",
          excess.extra(Tally::kThrottled) > 0.2 * excess.own_s
              ? " Its CPU quota held it back for " + both(Tally::kThrottled, Duration) + "."
              : "");
    case Cause::kMemory:
      return absl::StrCat(
          "Its page faults were ", both(Tally::kMinorFaults, Count), ".",
          excess.extra(Tally::kMajorFaults) < 100
              ? ""
              : " Those that read the disk were " + both(Tally::kMajorFaults, Count) + ".");
    case Cause::kGilContention: {
      double held_s = 0;
      for (const auto& [stack, time] : excess.actual.gil_holders) held_s += time;
      return "Another of its threads kept it from the GIL for " + Duration(held_s) +
             ". The line is in that thread.";
    }
    case Cause::kStorage:
      return absl::StrCat("It wrote ", bytes(excess.actual[Tally::kWrittenBytes]), " and read ",
                          bytes(excess.actual[Tally::kReadBytes]), ".");
    case Cause::kRankStopped:
      return absl::StrCat("None of its threads ran for ", Duration(excess.actual[Tally::kStopped]),
                          ".");
    default:
      if (excess.extra(Tally::kCpu) < 0.2 * excess.own_s)
        return "It used almost no extra CPU time.";
      return absl::StrCat("It used a core for ", both(Tally::kCpu, Duration), ".");
  }
}

}  // namespace

const char* NameOf(Cause cause) { return kCauseWords[static_cast<size_t>(cause)].name; }
const char* PhraseFor(Cause cause) { return kCauseWords[static_cast<size_t>(cause)].phrase; }
const char* RemedyFor(Cause cause) { return kCauseWords[static_cast<size_t>(cause)].remedy; }
bool IsOrdinaryWork(Cause cause) {
  return cause == Cause::kHostCode || cause == Cause::kCompute || cause == Cause::kUnknown;
}

std::vector<std::string> WhereHelpersWork(const Stacks& stacks, const Tally& actual,
                                          const Tally& usual) {
  for (const auto helpers : {&Tally::workers, &Tally::threads}) {
    const auto is_busy = [&](StackId stack) { return !stacks.IsIdleHelper(stack); };
    if (const StackId stack =
            stacks.Hottest(Difference(actual.*helpers, usual.*helpers, is_busy))) {
      return stacks.Where(stack);
    }
  }
  return {};
}

Diagnosis Diagnose(const Comparison& comparison, const Excess& excess) {
  const Run& run = comparison.run();
  // Sampling can make it seem more than the steps have lost.
  const double own_s =
      comparison.is_with_past() ? std::min(excess.own_s, excess.extra(Tally::kWall)) : excess.own_s;
  std::map<Cause, TimeByStack> stacks_by_cause;
  std::map<Cause, double> extra;
  TimeByStack actual;
  TimeByStack usual;
  for (const auto& [tally, sign] : {std::pair(&excess.actual, 1), std::pair(&excess.usual, -1)}) {
    for (const auto& [spot, time] : tally->spots) {
      (sign > 0 ? actual : usual)[spot.first] += time;
      if (comparison.IsWait(spot)) continue;
      const Cause cause = run.Read(spot).cause;
      // One function's time is often part Python and part operators.
      stacks_by_cause[IsOrdinaryWork(cause) ? Cause::kHostCode : cause][spot.first] += sign * time;
      extra[cause] += sign * time;
    }
  }
  const Cause ordinary =
      extra[Cause::kCompute] > extra[Cause::kHostCode] ? Cause::kCompute : Cause::kHostCode;
  const double ordinary_s =
      std::exchange(extra[Cause::kHostCode], 0) + std::exchange(extra[Cause::kCompute], 0);
  const auto [specific, specific_s] =
      *std::ranges::max_element(extra, {}, [](const auto& each) { return each.second; });
  // Ordinary work is most of a step, so its samples vary most, and the other causes go first. File
  // calls also use the processor, which counts as ordinary work.
  const bool is_specific = specific_s > own_s * (specific == Cause::kStorage ? 0.3 : 0.5);
  const Cause sampled_cause = is_specific              ? specific
                              : ordinary_s > own_s / 2 ? ordinary
                                                       : Cause::kUnknown;

  Diagnosis finding{{.flames = run.stacks.Flames(actual, usual)}};
  const auto counted = CauseFromCounters(excess, own_s);
  finding.cause = counted                     ? *counted
                  : sampled_cause == ordinary ? RefineOrdinaryWork(excess, own_s, ordinary)
                                              : sampled_cause;
  finding.is_usual_work = finding.cause == Cause::kCompute ||
                          (sampled_cause == ordinary && IsUsualWork(comparison, excess));
  finding.evidence = CounterEvidence(finding.cause, excess, comparison.is_with_past());
  if (finding.cause == Cause::kCpuContention || finding.cause == Cause::kRankStopped)
    return finding;

  const Cause located = counted                         ? *counted
                        : IsOrdinaryWork(sampled_cause) ? Cause::kHostCode
                                                        : sampled_cause;
  const StackId stack =
      run.stacks.Hottest(finding.cause == Cause::kGilContention
                             ? Difference(excess.actual.gil_holders, excess.usual.gil_holders,
                                          [](StackId) { return true; })
                             : stacks_by_cause[located]);
  finding.where = run.stacks.Where(stack);
  if (finding.cause == Cause::kGilContention)
    finding.flames = run.stacks.Flames(excess.actual.gil_holders, excess.usual.gil_holders);
  if (finding.cause != Cause::kGilContention && stack != 0 && run.stacks.IsIdleHelper(stack)) {
    auto helper = WhereHelpersWork(run.stacks, excess.actual, excess.usual);
    if (!helper.empty()) {
      finding.evidence +=
          " It waited for its own worker process or thread. The line is in that worker.";
      finding.where = std::move(helper);
    }
  }
  return finding;
}

}  // namespace npud::why
