#include "analysis/analyses/verdict.h"

#include <absl/strings/str_format.h>

#include <cmath>

#include "analysis/analyses/standings.h"
#include "analysis/analyses/stragglers.h"
#include "analysis/why/causes.h"
#include "common/api/wording.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

using Peers = std::vector<const RankSteps*>;

constexpr size_t kLeastStepsAsLatest = 4;
constexpr double kHeavyStageRatio = 1.15;
constexpr double kLeastHeavyStageShare = 0.05;
constexpr double kSlowLinkShare = 0.75;
constexpr double kMinLinkMegabytes = 1;

// Ranks with the same key do the same work.
std::string StageKey(const RankSteps& rank, const Communication& joined, bool has_pipeline) {
  for (size_t stage = 0; stage < joined.stages.size(); ++stage) {
    if (joined.stages[stage].contains(rank.rank)) return "group " + std::to_string(stage);
  }
  if (const auto place = ParallelIndexesOf(rank)) return "place " + std::to_string(place->pipeline);
  if (!has_pipeline) return "";
  // Without metadata: a stage's ranks run as many kernels, and meet in its smaller collectives.
  std::string key = "kernels " + std::to_string(rank.kernel_count);
  const Group* widest = nullptr;
  for (const Group& group : joined.groups) {
    const auto spans_stages = [&](const Group& pipe) {
      return pipe.type == "p2p" && SharedCount(pipe.seen, group.seen) > 1;
    };
    if (group.type != "collective" || !group.seen.contains(rank.rank) ||
        (widest != nullptr && group.seen.size() <= widest->seen.size()))
      continue;
    if (std::ranges::none_of(joined.groups, spans_stages)) widest = &group;
  }
  if (widest != nullptr) return key + " with " + std::to_string(*widest->seen.begin());
  return rank.kernel_count > 0 ? key : "alone " + std::to_string(rank.rank);
}

struct Lag {
  std::vector<double> us, share, computing, idle, waited;
  size_t slow_steps = 0;
  std::vector<double> early_us, early_share;  // Of the steps in which it stood out as early.
  double slack_us = 0;
};

const FreeCauses& CausesOf(const RankSteps& rank, int32_t step) {
  static const FreeCauses kNone;
  const auto details = rank.details.find(step);
  return details != rank.details.end() ? details->second.causes : kNone;
}

// Names a cause only if it has most of the late rank's extra time.
void NameCause(const RankSteps& late, const RankSteps& usual, double computing_us, double extra_us,
               SlowStep& slow) {
  if (computing_us > extra_us / 2) {
    slow.cause = why::Cause::kCompute;
    slow.phrase = why::PhraseFor(slow.cause);
    return;
  }
  const FreeCauses& usual_causes = CausesOf(usual, slow.step);
  for (const FreeCause& each : CausesOf(late, slow.step)) {
    const auto same = std::ranges::find(usual_causes, each.phrase, &FreeCause::phrase);
    if (each.us - (same != usual_causes.end() ? same->us : 0) > extra_us / 2) {
      std::tie(slow.cause, slow.phrase) = std::tie(each.cause, each.phrase);
      return;
    }
  }
}

std::optional<SlowStep> JudgeStep(const Standings& peers, std::map<const RankSteps*, Lag>& lags) {
  std::vector<std::pair<double, const Standing*>> late;  // With the delay.
  std::vector<std::pair<double, const Standing*>> in_time;
  for (const Standing& each : peers) {
    const double us = std::min(each.extra, each.waited_for);
    (each.IsMuch(us) ? late : in_time).emplace_back(us, &each);
    Lag& lag = lags[each.rank];
    lag.slow_steps += static_cast<size_t>(each.IsMuch(us) && us > each.noise);
    if (const double early = -std::max(each.extra, each.waited_for);
        each.IsMuch(early) && early > each.noise) {
      lag.early_us.push_back(early);
      lag.early_share.push_back(early / each.step_us());
    }
    lag.slack_us += each.slack;
    lag.us.push_back(us);
    lag.share.push_back(us / each.step_us());
    lag.computing.push_back(each.computing);
    lag.idle.push_back(each.extra - each.computing);
    lag.waited.push_back(each.waited_for);
  }
  if (late.empty() || in_time.empty()) return std::nullopt;
  const auto [delay_us, latest] = std::ranges::max(late);
  const auto [next_us, next] = std::ranges::max(in_time);
  SlowStep slow{latest->times->step, latest->rank->rank, delay_us - std::max(next_us, 0.0)};
  if (slow.lost_us < delay_us / 2)
    return std::nullopt;  // It is one of many that are nearly as late.
  NameCause(*latest->rank, *next->rank, latest->computing, delay_us, slow);
  return slow;
}

std::string MoreOrLess(double us) {
  return absl::StrFormat("%.1f ms %s", std::abs(us) / 1000, us < 0 ? "less" : "more");
}

void JudgeStage(const Peers& stage, Verdict& verdict) {
  const std::map<int32_t, Standings> by_step = CompareSteps(stage);
  if (by_step.empty()) return;
  if (const auto& [step, last] = *by_step.rbegin(); step != kNoStep && !verdict.late_end)
    verdict.late_end = FindLateEnd(last);
  std::map<const RankSteps*, Lag> lags;
  std::vector<SlowStep> slow_steps;
  for (const auto& [step, peers] : by_step) {
    if (auto slow = JudgeStep(peers, lags)) slow_steps.push_back(*std::move(slow));
  }
  std::ranges::copy(slow_steps, std::back_inserter(verdict.slow_steps));
  verdict.compared += lags.size();
  for (const auto& [rank, lag] : lags) {
    verdict.slack_us[rank->rank] = lag.slack_us;
    verdict.communicating += static_cast<size_t>(
        rank->Sum(&StepTimes::communication) + rank->Sum(&StepTimes::exposed) > 0);
    if (lag.early_us.size() * 2 > lag.us.size())
      verdict.early_ranks.push_back({rank->rank, Median(lag.early_us), Median(lag.early_share)});
    const auto is_its = [number = rank->rank](const SlowStep& each) { return each.rank == number; };
    std::vector<SlowStep> its;
    std::ranges::copy_if(slow_steps, std::back_inserter(its), is_its);
    // To be the latest again and again is no noise, however much the peers differ.
    const size_t count =
        std::max(lag.slow_steps, its.size() >= kLeastStepsAsLatest ? its.size() : 0);
    if (count * 2 <= lag.us.size()) continue;
    std::erase_if(slow_steps, is_its);
    const std::string phrase = MainCause(its).phrase;
    verdict.ranks.push_back(
        {rank->rank, Median(lag.us), Median(lag.share),
         absl::StrFormat("in %d of %s, the other ranks wait %.1f ms longer in communication. "
                         "Compared with them, this rank has %s computing time and %s free time%s",
                         count, Counted(std::ssize(lag.us), "step"), Median(lag.waited) / 1000,
                         MoreOrLess(Median(lag.computing)), MoreOrLess(Median(lag.idle)),
                         phrase.empty() ? "" : ". The extra time is spent mostly " + phrase)});
  }
  if (auto found = FindStragglers(slow_steps, stage))
    verdict.stragglers.push_back(*std::move(found));
}

// The other stages wait for it, so it works longer than they do and waits less.
std::optional<HeavyStage> FindHeavyStage(const std::vector<Peers>& stages) {
  const auto usual = [](const Peers& stage, auto measure) {
    std::vector<double> values;
    for (const RankSteps* rank : stage) {
      for (const StepTimes& times : rank->steps) values.push_back(measure(times));
    }
    return Median(values);
  };
  const auto work = [](const StepTimes& t) { return t.computing + t.free; };
  const auto wait = [](const StepTimes& t) { return t.exposed; };
  if (stages.size() < 2) return std::nullopt;
  const Peers& heaviest =
      *std::ranges::max_element(stages, {}, [&](const Peers& each) { return usual(each, work); });
  const double work_us = usual(heaviest, work);
  const double wait_us = usual(heaviest, wait);
  const auto others = static_cast<double>(stages.size() - 1);
  double others_work_us = 0;
  double others_wait_us = 0;
  for (const Peers& stage : stages) {
    if (&stage == &heaviest) continue;
    others_work_us += usual(stage, work) / others;
    others_wait_us += usual(stage, wait) / others;
  }
  const double extra_us = std::min(work_us - others_work_us, others_wait_us - wait_us);
  HeavyStage heavy{.lost_us = extra_us * others / (others + 1)};
  heavy.share = heavy.lost_us / std::max(work_us + wait_us, 1.0);
  if (work_us < kHeavyStageRatio * others_work_us || heavy.share < kLeastHeavyStageShare)
    return std::nullopt;
  for (const RankSteps* rank : heaviest) heavy.ranks.push_back(rank->rank);
  heavy.evidence = absl::StrFormat(
      "this stage works for %.1f ms per step, while the other stages work for %.1f ms and wait "
      "%.1f ms longer",
      work_us / 1000, others_work_us / 1000, (others_wait_us - wait_us) / 1000);
  return heavy;
}

std::vector<std::string> SlowNodes(const std::vector<RankSteps>& ranks,
                                   const std::vector<SlowRank>& slow) {
  RankSet slow_ranks;
  for (const SlowRank& each : slow) slow_ranks.insert(each.rank);
  std::map<std::string, std::pair<size_t, size_t>> counts;  // Slow, and all.
  for (const RankSteps& rank : ranks) {
    counts[rank.host].first += slow_ranks.count(rank.rank);
    ++counts[rank.host].second;
  }
  std::vector<std::string> nodes;
  for (const auto& [host, count] : counts) {
    if (!host.empty() && count.first > 1 && count.first == count.second) nodes.push_back(host);
  }
  return nodes;
}

// The job's size is in PyTorch's traces, and the members of its groups in the vendor's metadata.
std::vector<int64_t> MissingRanks(const std::vector<RankSteps>& ranks,
                                  const Communication& joined) {
  constexpr double kMaxRanks = 1'000'000;
  RankSet present;
  double size = 0;
  for (const RankSteps& rank : ranks) {
    if (rank.is_rank_guessed || !rank.engine.empty()) return {};
    present.insert(rank.rank);
    size = std::max({size, static_cast<double>(rank.rank) + 1,
                     NumberIn(Member(rank.metadata, "distributedInfo"), "world_size")});
  }
  for (const Group& group : joined.groups) {
    if (!group.members.empty())
      size = std::max(size, static_cast<double>(*group.members.rbegin()) + 1);
  }
  std::vector<int64_t> missing;
  for (int64_t rank = 0; rank < std::llround(std::min(size, kMaxRanks)); ++rank) {
    if (!present.contains(rank)) missing.push_back(rank);
  }
  return missing;
}

}  // namespace

Verdict Judge(const std::vector<RankSteps>& ranks, const Communication& joined) {
  const bool has_pipeline = std::ranges::any_of(ranks, &RankSteps::uses_p2p) ||
                            std::ranges::count(joined.groups, "p2p", &Group::type) > 0;
  std::map<std::string, std::map<std::string, Peers>> engines;  // And their stages.
  for (const RankSteps& rank : ranks) {
    if (!rank.has_clock_jump && !rank.steps.empty())
      engines[rank.engine][StageKey(rank, joined, has_pipeline)].push_back(&rank);
  }
  Verdict verdict;
  for (const auto& [engine, by_key] : engines) {
    std::vector<Peers> stages;
    for (const auto& [key, stage] : by_key) JudgeStage(stages.emplace_back(stage), verdict);
    if (!verdict.heavy_stage) verdict.heavy_stage = FindHeavyStage(stages);
  }
  std::ranges::stable_sort(verdict.slow_steps, {}, &SlowStep::step);
  std::ranges::sort(verdict.ranks, {}, [](auto& each) { return std::pair(-each.us, each.rank); });
  if (!verdict.ranks.empty() || !verdict.stragglers.empty() || verdict.heavy_stage)
    verdict.early_ranks.clear();
  std::ranges::sort(verdict.early_ranks, {}, &SlowRank::rank);
  verdict.missing_ranks = MissingRanks(ranks, joined);
  verdict.nodes = SlowNodes(ranks, verdict.ranks);
  std::ranges::copy_if(joined.links, std::back_inserter(verdict.links), [](const Link& link) {
    return link.megabytes >= kMinLinkMegabytes &&
           link.bandwidth() < kSlowLinkShare * link.usual_bandwidth;
  });
  std::ranges::stable_sort(verdict.links, std::greater(), LostMs);
  return verdict;
}

double LostMs(const Link& link) { return link.ms - link.megabytes / link.usual_bandwidth; }

std::string DescribeLink(const Link& link) {
  return absl::StrFormat(
      "the %s link from rank %d to rank %d carries %.2f GB/s, while similar links carry %.2f GB/s; "
      "this cost %.1f ms",
      Printable(link.transport), link.from, link.to, link.bandwidth(), link.usual_bandwidth,
      LostMs(link));
}

}  // namespace npud::analysis
