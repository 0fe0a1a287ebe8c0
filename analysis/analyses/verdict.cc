#include "analysis/analyses/verdict.h"

#include <absl/strings/str_format.h>
#include "common/base/text.h"

namespace npud::analysis {
namespace {

using Peers = std::vector<const RankSteps*>;

// Of the step. Times on a CPU carry its scheduler's noise.
constexpr double kDeviceShare = 0.05;
constexpr double kCpuShare = 0.15;
constexpr double kCpuFloorUs = 5000;
// In median deviations of the stage's ranks.
constexpr double kOutlierDeviations = 4;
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

// One measure of one step, across a stage.
class Distribution {
 public:
  template <typename Measure>
  Distribution(const std::vector<const StepTimes*>& steps, Measure measure) {
    for (const StepTimes* times : steps) values_.push_back(measure(*times));
    sorted_ = values_;
    std::ranges::sort(sorted_);
  }

  // How far the i-th is above the median of the others.
  double Excess(size_t i) const {
    const size_t middle = (sorted_.size() - 2) / 2;
    return values_[i] - sorted_[values_[i] <= sorted_[middle] ? middle + 1 : middle];
  }

  double Deviation() const {
    std::vector<double> distances;
    for (const double value : sorted_)
      distances.push_back(std::abs(value - sorted_[(sorted_.size() - 1) / 2]));
    return Median(distances);
  }

 private:
  std::vector<double> values_;
  std::vector<double> sorted_;
};

struct Lag {
  std::vector<double> us, share, computing, idle, waited;
  size_t slow_steps = 0;
};

void JudgeStep(const Peers& peers, const std::vector<const StepTimes*>& steps,
               std::map<const RankSteps*, Lag>& lags) {
  const Distribution own(steps, [](const StepTimes& t) { return t.computing + t.free; });
  const Distribution own_and_preparing(
      steps, [](const StepTimes& t) { return t.computing + t.free + t.preparing; });
  const Distribution computing(steps, [](const StepTimes& t) { return t.computing; });
  const Distribution less_exposed(steps, [](const StepTimes& t) { return -t.exposed; });
  const double noise = kOutlierDeviations * own.Deviation();
  for (size_t i = 0; i < peers.size(); ++i) {
    const double extra = std::max(own.Excess(i), own_and_preparing.Excess(i));
    const double us = std::min(extra, less_exposed.Excess(i));
    const double share = us / std::max(steps[i]->total() + steps[i]->preparing, 1.0);
    const bool stands_out = peers[i]->platform == Platform::kCpu
                                ? share >= kCpuShare && us >= kCpuFloorUs
                                : share >= kDeviceShare;
    Lag& lag = lags[peers[i]];
    lag.slow_steps += static_cast<size_t>(stands_out && us > noise);
    lag.us.push_back(us);
    lag.share.push_back(share);
    lag.computing.push_back(computing.Excess(i));
    lag.idle.push_back(extra - computing.Excess(i));
    lag.waited.push_back(less_exposed.Excess(i));
  }
}

void JudgeStage(const Peers& stage, Verdict& verdict) {
  std::map<int32_t, std::pair<Peers, std::vector<const StepTimes*>>> by_step;
  for (const RankSteps* rank : stage) {
    for (const StepTimes& times : rank->steps) {
      by_step[times.step].first.push_back(rank);
      by_step[times.step].second.push_back(&times);
    }
  }
  std::map<const RankSteps*, Lag> lags;
  for (const auto& [step, pair] : by_step) {
    if (pair.first.size() > 1) JudgeStep(pair.first, pair.second, lags);
  }
  verdict.compared += lags.size();
  for (const auto& [rank, lag] : lags) {
    if (lag.slow_steps * 2 <= lag.us.size()) continue;
    verdict.ranks.push_back(
        {rank->rank, Median(lag.us), Median(lag.share),
         absl::StrFormat("in %d of %d steps, its peers wait %.1f ms longer in communication; "
                         "against them it has %+.1f ms of "
                         "computing and %+.1f ms of free time",
                         lag.slow_steps, lag.us.size(), Median(lag.waited) / 1000,
                         Median(lag.computing) / 1000, Median(lag.idle) / 1000)});
  }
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

}  // namespace

Verdict Judge(const std::vector<RankSteps>& ranks, const Communication& joined) {
  const bool has_pipeline = std::ranges::any_of(ranks, &RankSteps::uses_p2p) ||
                            std::ranges::count(joined.groups, "p2p", &Group::type) > 0;
  std::map<std::string, Peers> stages;
  for (const RankSteps& rank : ranks) {
    if (!rank.has_clock_jump) stages[StageKey(rank, joined, has_pipeline)].push_back(&rank);
  }
  Verdict verdict;
  for (const auto& [key, stage] : stages) JudgeStage(stage, verdict);
  std::ranges::sort(verdict.ranks, {}, [](auto& each) { return std::pair(-each.us, each.rank); });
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
      "the %s link from rank %d to rank %d carries %.2f GB/s, where those like it carry %.2f; that "
      "cost %.1f ms",
      Printable(link.transport), link.from, link.to, link.bandwidth(), link.usual_bandwidth,
      LostMs(link));
}

}  // namespace npud::analysis
