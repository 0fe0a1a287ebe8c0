#include "analysis/why/why.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <map>
#include <set>

#include "analysis/why/comparison.h"
#include "analysis/why/deaths.h"
#include "analysis/why/hangs.h"
#include "analysis/why/roles.h"
#include "analysis/why/slowness.h"
#include "analysis/why/summaries.h"
#include "common/api/endings.h"
#include "common/api/peers.h"
#include "common/api/wording.h"

namespace npud::why {
namespace {

constexpr int64_t kHeatMapColumns = 160;
constexpr double kLeastPauseSeconds = 2;

std::vector<const Rank*> RanksThat(const Run& run, auto is_wanted) {
  std::vector<const Rank*> ranks;
  for (const Rank& rank : run.ranks) {
    if (is_wanted(rank)) ranks.push_back(&rank);
  }
  return ranks;
}

HeatMap DrawHeatMap(const Comparison& comparison, const std::vector<const Rank*>& ranks,
                    const StepSet& steps) {
  HeatMap map;
  const int64_t width = (steps.back().end - steps[0].first - 1) / kHeatMapColumns + 1;
  for (int64_t first = steps[0].first; first < steps.back().end; first += width) {
    map.columns.push_back({first, std::min(first + width, steps.back().end)});
  }
  map.step_seconds.resize(map.columns.size());
  for (const Rank* rank : ranks) {
    map.ranks.push_back(rank->number());
    auto& row = map.busy_seconds.emplace_back(map.columns.size());
    for (size_t i = 0; i < row.size(); ++i) {
      const Tally tally = rank->Sum({map.columns[i]});
      if (tally[Tally::kSteps] <= 0) continue;
      map.step_seconds[i] =
          std::max(map.step_seconds[i], tally[Tally::kWall] / tally[Tally::kSteps]);
      if (tally.samples > 0)
        row[i] = (tally[Tally::kWall] - comparison.WaitIn(tally)) / tally[Tally::kSteps];
    }
  }
  return map;
}

// For a job that has always been as it is, this is all that can be said.
void DescribeUsualWork(const Run& run, const std::vector<const Rank*>& ranks, const StepSet& steps,
                       const Options& options, Answer& answer) {
  if (!answer.findings.empty() && !options.with_pictures) return;
  const auto comparison = Comparison::WithPeers(run, ranks, steps);
  const Excess mean = comparison.Mean();
  TimeByStack all;
  std::map<int32_t, std::pair<double, TimeByStack>> functions;
  for (const auto& [spot, time] : mean.actual.spots) {
    all[spot.first] += time;
    if (comparison.IsWait(spot) || spot.first == 0) continue;
    auto& [total, stacks] = functions[run.stacks.FunctionOf(spot.first)];
    total += time;
    stacks[spot.first] += time;
  }
  const double wall = mean.actual[Tally::kWall];
  if (answer.findings.empty() && !functions.empty() && wall > 0) {
    const auto& [total, stacks] = std::ranges::max_element(functions, {}, [](auto& each) {
                                    return each.second.first;
                                  })->second;
    const StackId hottest =
        std::ranges::max_element(stacks, {}, [](auto& each) { return each.second; })->first;
    answer.notes.push_back(absl::StrFormat(
        "The job spends %.0f%% of its time waiting, for example for other ranks or a "
        "device. It spends %.0f%% in its busiest function: %s.",
        100 * mean.waited_s / wall, 100 * total / wall, run.stacks.Frame(hottest)));
  }
  if (!options.with_pictures) return;
  answer.flames = run.stacks.Flames(all, all);
  answer.heat_map = DrawHeatMap(comparison, ranks, steps);
}

// For a job that has not been silent for long enough to be called hung.
std::string DescribePause(const Run& run, const std::vector<const Rank*>& ranks, double step_s) {
  const double silent_s = std::ranges::max(ranks, {}, &Rank::SecondsAtWork)->SecondsAtWork();
  if (silent_s < std::max(kLeastPauseSeconds, 4 * step_s)) return "";
  const Rank& least_waiting = *std::ranges::min(
      ranks, {}, [&](const Rank* rank) { return run.Read(rank->latest()).waiting; });
  return absl::StrCat(" It has now made no step for ", FormatSeconds(silent_s), ", and rank ",
                      least_waiting.number(), " is in ",
                      run.stacks.Frame(least_waiting.latest().first), ". Ask again in a moment.");
}

// What a reader must know before trusting the answer.
std::string Caveats(const Run& run) {
  std::map<std::string, std::vector<int64_t>> reasons;
  for (const int64_t number : run.missing) {
    if (std::ranges::binary_search(run.others, number)) continue;
    const auto rank = std::ranges::lower_bound(run.ranks, number, {}, &Rank::number);
    const bool is_known = rank != run.ranks.end() && rank->number() == number;
    reasons[" could not be judged: " +
            (is_known ? rank->record().error() : "no record was found on the hosts that answered")]
        .push_back(number);
  }
  for (const Rank& rank : run.ranks) {
    if (rank.record().has_limitation())
      reasons[" had counters, but no stacks: " + rank.record().limitation()].push_back(
          rank.number());
  }
  std::string text;
  if (run.read_count < run.ranks.size()) {
    text =
        absl::StrCat(" npuctl read the records of ", run.read_count, " of the ", run.ranks.size(),
                     " ranks. The hosts checked all ranks, and npuctl chose the most unusual ones "
                     "and a sample of the rest.");
  }
  for (const auto& [reason, ranks] : reasons)
    absl::StrAppend(&text, " ", RanksTitle(ranks), reason, ".");
  return text;
}

// Sets the state and the headline, if the job does not simply run. Returns whether it did.
bool ExplainStop(const Run& run, Answer& answer) {
  const auto running = RanksThat(run, std::not_fn(&Rank::has_ended));
  const auto ended = RanksThat(run, std::mem_fn(&Rank::has_ended));
  std::vector<const Rank*> read = running.empty() ? ended : running;
  std::erase_if(read, std::mem_fn(&Rank::is_summary));
  auto standstill = ExplainStandstill(run, read);
  const bool hangs = standstill && standstill->state == JobState::kHung;
  const bool waits_in_vain =
      hangs && !running.empty() && standstill->finding->cause == Cause::kUnknown;
  auto finding = ExplainDeath(run, waits_in_vain);
  if (running.empty()) {
    // A hang ends in a timeout on the ranks that wait, or in a cancellation.
    const bool was_cut_short = std::ranges::any_of(ended, [](const Rank* rank) {
      return IsDeath(rank->record().ending()) || WasToldToEnd(rank->record().ending());
    });
    if (hangs && was_cut_short && (!finding || finding->cause == Cause::kUnknown))
      finding = standstill->finding;
    answer.state = JobState::kEnded;
    answer.headline = DescribeEndings(run);
  } else if (finding) {
    const bool has_stepped_since = std::ranges::any_of(running, [&](const Rank* rank) {
      return rank->SecondsWithoutStep() < finding->began_s_ago - 1;
    });
    answer.state = has_stepped_since && !standstill ? JobState::kSlow : JobState::kHung;
    answer.headline =
        absl::StrCat(ended.size(), " of its ", run.ranks.size(), " ranks ",
                     ended.size() == 1 ? "has" : "have", " ended, and the others ",
                     answer.state == JobState::kHung ? "make no steps." : "continue.");
  } else if (standstill) {
    std::tie(answer.state, answer.headline, finding) =
        std::tie(standstill->state, standstill->headline, standstill->finding);
  } else {
    return false;
  }
  if (finding) answer.findings.emplace_back(*std::move(finding)).has_stopped_the_job = true;
  return true;
}

const Rank& FirstReadRank(const Run& run) {
  return *std::ranges::min_element(run.ranks, {}, &Rank::is_summary);
}

// For ranks that all wait for work. Empty for others, and in a short gap between steps.
std::string DescribeIdleness(const Run& run) {
  const auto is_idle = [](const Rank& rank) {
    return rank.record().process().idle() && !rank.has_ended();
  };
  const Rank& first = FirstReadRank(run);
  const bool has_stepped = first.record().process().has_seconds_since_step();
  if (!std::ranges::all_of(run.ranks, is_idle) ||
      (has_stepped && first.SecondsWithoutStep() < kLeastPauseSeconds))
    return "";
  return absl::StrCat(
      "It waits for work",
      first.latest().first == 0 ? "" : ", in " + run.stacks.Frame(first.latest().first),
      has_stepped ? ". Its last step was " + FormatSeconds(first.SecondsWithoutStep()) + " ago."
                  : ", and has made no step yet.");
}

// `world` has the numbers of the ranks that are numbered with these, whatever their role.
Answer ExplainRun(std::vector<const v1::Record*> records, const std::set<int64_t>& world,
                  const Options& options) {
  if (options.read_in_full) options.read_in_full(records);
  Run run(records);
  const v1::Process& process = records[0]->process();
  Answer answer{.job = process.job(), .role = process.role(), .group = process.group()};
  for (const int64_t number : run.missing)
    (world.contains(number) ? run.others : answer.missing_ranks).push_back(number);
  for (const Rank& rank : run.ranks) answer.ranks.push_back(rank.number());
  const bool has_stopped = ExplainStop(run, answer);

  // While others go on, a rank that has ended would hide their later steps.
  const bool goes_on = !has_stopped || answer.state == JobState::kSlow;
  const auto ranks = RanksThat(run, [&](const Rank& rank) {
    return !rank.spans().empty() && !(goes_on && rank.has_ended());
  });
  Slowness slowness = ExplainSlowness(run, ranks, options.last_s);
  const std::string idleness = has_stopped ? "" : DescribeIdleness(run);
  const int64_t judged_steps = CountSteps(slowness.steps);
  if (!has_stopped && judged_steps > 0) {
    answer.state = slowness.findings.empty() ? JobState::kHealthy : JobState::kSlow;
    const double step_s = slowness.wall_s / static_cast<double>(judged_steps);
    const std::string pause = DescribePause(run, ranks, step_s);
    answer.headline = absl::StrCat(
        run.read_count < run.ranks.size() ? "The ranks" : Counted(std::ssize(ranks), "rank"),
        " made ", Counted(judged_steps, "step"), " of ", FormatSeconds(step_s), " in ",
        FormatSeconds(slowness.wall_s), ".",
        !slowness.findings.empty() || !pause.empty() ? pause
        : !slowness.notes.empty()
            ? " There is no clear fault, but some time was lost: see the notes."
        : ranks.size() > 1 ? " No rank is late, and the job has not slowed down."
                           : " It has not slowed down.");
    if (slowness.findings.empty() && run.has_accelerator)
      answer.headline += " A device or a link that has always been slow shows only with --capture.";
    answer.headline += slowness.unjudged;
    if (!idleness.empty()) answer.headline.insert(0, idleness + " ");
    if (!idleness.empty() && slowness.findings.empty()) answer.state = JobState::kIdle;
  } else if (!idleness.empty()) {
    answer.headline = idleness;
  } else if (!has_stopped) {
    const Rank& first = FirstReadRank(run);
    answer.headline = absl::StrCat("It is at step ", first.record().process().step(),
                                   ", and has too few recorded steps to judge.",
                                   first.latest().first == 0
                                       ? ""
                                       : absl::StrCat(" Rank ", first.number(), " is in ",
                                                      run.stacks.Frame(first.latest().first), "."));
  }
  // Beside a hang or a death, small losses only distract.
  const bool has_failed = !answer.findings.empty();
  std::erase_if(slowness.findings, [&](const Finding& each) {
    return has_failed && each.lost_s < 0.2 * slowness.wall_s;
  });
  std::ranges::move(slowness.findings, std::back_inserter(answer.findings));
  for (Finding& finding : answer.findings) AddSimilarRanks(run, finding);
  if (!has_stopped) answer.notes = std::move(slowness.notes);
  if (judged_steps > 0) DescribeUsualWork(run, ranks, slowness.steps, options, answer);
  answer.headline += Caveats(run);
  return answer;
}

// Negative for ranks that go on.
double EndedSecondsAgo(const std::vector<const v1::Record*>& records) {
  double least = INFINITY;
  for (const v1::Record* record : records)
    least = std::min(least, record->has_ending() ? record->ending().ago_s() : -1);
  return least;
}

// Of one job. A part that has ended long before the job is left out.
std::vector<Answer> ExplainParts(const std::vector<const v1::Record*>& records,
                                 const Options& options) {
  std::map<std::tuple<std::string, std::string, std::string>, std::vector<const v1::Record*>> parts;
  for (const v1::Record* record : records) parts[PeersOf(record->process())].push_back(record);
  std::map<std::string, std::vector<const v1::Process*>> groups;
  for (const v1::Record* record : records)
    groups[record->process().group()].push_back(&record->process());
  const double oldest_s = std::max(EndedSecondsAgo(records), 0.0) + options.last_s;
  std::vector<Answer> answers;
  for (const auto& [peers, part] : parts) {
    const v1::Process& first = part[0]->process();
    if (!HasRole(options.selector, first.role())) continue;
    std::set<int64_t> others;
    for (const v1::Process* each : groups[first.group()]) {
      if (each->role() != first.role()) others.insert(each->rank());
    }
    for (const auto& run : SplitIntoRuns(part)) {
      if (EndedSecondsAgo(run) <= oldest_s) answers.push_back(ExplainRun(run, others, options));
    }
  }
  return answers;
}

}  // namespace

const char* NameOf(JobState state) {
  constexpr const char* kNames[] = {"healthy", "slow", "hung", "idle", "ended"};
  return kNames[static_cast<size_t>(state)];
}

std::vector<Answer> Explain(const std::vector<const v1::Record*>& records, const Options& options) {
  std::vector<const v1::Record*> plain;
  std::map<std::string, std::vector<const v1::Record*>> jobs_with_parts;
  for (const v1::Record* record : records) {
    if (record->process().has_role() || record->process().has_group())
      jobs_with_parts[record->process().job()];
  }
  for (const v1::Record* record : records) {
    const auto job = jobs_with_parts.find(record->process().job());
    if (job != jobs_with_parts.end()) {
      job->second.push_back(record);
    } else if (options.selector.role().empty()) {
      plain.push_back(record);
    }
  }
  auto runs = SplitIntoRuns(plain);
  for (auto& [job, all] : jobs_with_parts) runs.push_back(std::move(all));
  std::ranges::stable_sort(runs, {}, EndedSecondsAgo);
  std::vector<Answer> answers;
  for (const auto& run : runs) {
    if (!answers.empty() && EndedSecondsAgo(run) > options.last_s) continue;
    if (jobs_with_parts.contains(run[0]->process().job())) {
      if (auto parts = ExplainParts(run, options); !parts.empty())
        answers.push_back(JoinParts(std::move(parts)));
      continue;
    }
    Answer answer = ExplainRun(run, {}, options);
    answer.is_earlier_run = answer.state == JobState::kEnded &&
                            std::ranges::count(answers, answer.job, &Answer::job) > 0;
    if (answer.is_earlier_run)
      answer.headline.insert(0, "This is an earlier run with the same key. ");
    answers.push_back(std::move(answer));
  }
  return answers;
}

std::optional<int64_t> WaitedFor(const std::vector<const v1::Record*>& records) {
  const Run run(records);
  const auto ranks =
      RanksThat(run, [](const Rank& rank) { return rank.has_history() && !rank.has_ended(); });
  if (ranks.size() < 2) return std::nullopt;
  if (const auto standstill = ExplainStandstill(run, ranks)) {
    if (!standstill->finding || standstill->finding->ranks.size() != 1) return std::nullopt;
    return standstill->finding->ranks[0];
  }
  const StepSet steps = StepsOf(CommonSteps(ranks, 0));
  if (steps.empty()) return std::nullopt;
  const auto comparison = Comparison::WithPeers(run, ranks, steps);
  const auto late = comparison.LateRanks();
  if (late.size() != 1 || late[0]->own_s < 0.1 * late[0]->actual[Tally::kWall]) return std::nullopt;
  return late[0]->rank;
}

}  // namespace npud::why
