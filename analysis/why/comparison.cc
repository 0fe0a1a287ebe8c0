#include "analysis/why/comparison.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace npud::why {
namespace {

// In standard errors. Peers have no exact step times to back them up.
constexpr double kLeastScoreForAClearLoss = 2.3;
constexpr double kLeastScoreWithPast = 3.5;
constexpr double kLeastScoreWithPeers = 4;

// Of a share that was measured with so many samples. One more sample each way keeps it from zero.
double VarianceOfShare(double share, double samples) {
  const double smoothed = (std::clamp(share, 0.0, 1.0) * samples + 0.5) / (samples + 1);
  return smoothed * (1 - smoothed) / (samples + 1);
}

double ShareOf(double part, double whole) { return whole > 0 ? part / whole : 0; }

}  // namespace

double Excess::ExtraContention() const {
  const double in_proportion =
      actual[Tally::kCpu] * ShareOf(usual[Tally::kQueued], usual[Tally::kCpu]);
  return actual[Tally::kQueued] - std::max(usual[Tally::kQueued], in_proportion);
}

Comparison Comparison::WithPast(const Run& run, const std::vector<const Rank*>& ranks,
                                const StepSet& steps, const std::vector<Tally>& usual) {
  Comparison comparison(run, true);
  for (size_t i = 0; i < ranks.size(); ++i) {
    Excess& excess =
        comparison.ranks_.emplace_back(Excess{ranks[i]->number(), ranks[i]->Sum(steps)});
    excess.usual.Add(usual[i], ShareOf(excess.actual[Tally::kSteps], usual[i][Tally::kSteps]));
  }
  comparison.FindWaits();
  for (size_t i = 0; i < ranks.size(); ++i)
    comparison.Measure(comparison.ranks_[i], usual[i].samples);
  return comparison;
}

Comparison Comparison::WithPeers(const Run& run, const std::vector<const Rank*>& ranks,
                                 const StepSet& steps) {
  Comparison comparison(run, false);
  std::vector<Excess>& all = comparison.ranks_;
  for (const Rank* rank : ranks) all.push_back({rank->number(), rank->Sum(steps)});
  // To find the waits, each rank is set beside the least time that any rank has in each spot.
  Tally least;
  least.spots = all[0].actual.spots;
  for (const Excess& rank : all) {
    for (auto& [spot, time] : least.spots) {
      const auto found = rank.actual.spots.find(spot);
      time = found != rank.actual.spots.end() ? std::min(time, found->second) : 0;
    }
  }
  for (Excess& rank : all) rank.usual = least;
  comparison.FindWaits();

  // Then beside the less busy half.
  std::vector<std::pair<double, const Excess*>> by_own_time;
  for (const Excess& rank : all) {
    by_own_time.emplace_back(rank.actual[Tally::kWall] - comparison.WaitIn(rank.actual), &rank);
  }
  std::ranges::stable_sort(by_own_time, {}, [](const auto& each) { return each.first; });
  const size_t median = (all.size() - 1) / 2;
  const size_t first = median - median / 4;
  Tally usual;
  double samples = 0;
  for (size_t i = first; i <= median; ++i) {
    usual.Add(by_own_time[i].second->actual, 1 / static_cast<double>(median - first + 1));
    samples += by_own_time[i].second->actual.samples;
  }
  for (Excess& rank : all) {
    rank.usual = usual;
    comparison.Measure(rank, samples);
  }
  return comparison;
}

bool Comparison::IsWait(const Spot& spot) const {
  const Waiting waiting = run_->Read(spot).waiting;
  const StackId place = run_->stacks.PlaceOf(spot.first);
  if (waiting == Waiting::kNever || waiting == Waiting::kCertain)
    return waiting == Waiting::kCertain;
  return waiting == Waiting::kUnlikely ? spins_.contains(place) : !own_blocks_.contains(place);
}

double Comparison::WaitIn(const Tally& tally) const {
  double waited = 0;
  for (const auto& [spot, time] : tally.spots) waited += IsWait(spot) ? time : 0;
  return waited;
}

bool Comparison::SpinsIn(const Tally& tally) const {
  double spun = 0;
  for (const auto& [spot, time] : tally.spots) {
    const bool runs = spot.second == v1::ACTIVITY_PYTHON || spot.second == v1::ACTIVITY_NATIVE;
    spun += runs && IsWait(spot) ? time : 0;
  }
  return run_->has_accelerator || spun > 0.15 * tally[Tally::kWall] + tally[Tally::kQueued] / 2;
}

void Comparison::FindWaits() {
  // Where most of each rank's extra time is.
  struct Place {
    int ranks = 0;
    double usual_share = 1;  // The least that any rank usually spends there.
  };
  std::map<std::pair<Waiting, StackId>, Place> places;
  for (const Excess& rank : ranks_) {
    std::map<std::pair<Waiting, StackId>, double> extra;
    double total = 0;
    for (const auto& [tally, sign] : {std::pair(&rank.actual, 1), std::pair(&rank.usual, -1)}) {
      for (const auto& [spot, time] : tally->spots) {
        const Waiting waiting = run_->Read(spot).waiting;
        const bool is_settled = waiting == Waiting::kNever || waiting == Waiting::kCertain;
        extra[{waiting, is_settled ? 0 : run_->stacks.PlaceOf(spot.first)}] += sign * time;
        total += sign * time;
      }
    }
    const auto most =
        std::ranges::max_element(extra, {}, [](const auto& each) { return each.second; });
    if (most != extra.end() && total > 0.1 * rank.actual[Tally::kWall] &&
        most->second > 0.3 * total) {
      ++places[most->first].ranks;
    }
  }
  if (places.size() < 2) return;
  for (auto& [key, place] : places) {
    for (const Excess& rank : ranks_) {
      double time = 0;
      for (const auto& [spot, each] : rank.usual.spots)
        time += run_->stacks.PlaceOf(spot.first) == key.second ? each : 0;
      place.usual_share = std::min(place.usual_share, ShareOf(time, rank.actual[Tally::kWall]));
    }
  }
  // Ranks that are late in different places cannot all be working, nor all waiting. A wait is the
  // place that more of them share, and that all of them visit at other times too.
  const auto likeness_to_a_wait = [](const auto& each) {
    return std::tuple(each.first.first, each.second.ranks, each.second.usual_share > 0);
  };
  const auto& least = *std::ranges::min_element(places, {}, likeness_to_a_wait);
  const auto& most = *std::ranges::max_element(places, {}, likeness_to_a_wait);
  if (likeness_to_a_wait(least) == likeness_to_a_wait(most)) return;
  if (most.first.first == Waiting::kUnlikely && (most.second.ranks > 1 || ranks_.size() == 2)) {
    spins_.insert(most.first.second);
  }
  if (least.first.first >= Waiting::kLikely && least.first.first != Waiting::kCertain &&
      2 * least.second.ranks <= std::ssize(ranks_) && least.second.usual_share == 0 &&
      (least.first.first == Waiting::kLikely || !run_->is_pipeline)) {
    own_blocks_.insert(least.first.second);
  }
}

void Comparison::Measure(Excess& rank, double usual_samples) const {
  rank.waited_s = WaitIn(rank.actual);
  rank.usually_waited_s = WaitIn(rank.usual);
  const double wall = rank.actual[Tally::kWall];
  const double usual_wall = rank.usual[Tally::kWall];
  rank.own_s = (wall - rank.waited_s) - (usual_wall - rank.usually_waited_s);
  const auto error_of = [&](double actual, double usual) {
    return std::sqrt(wall * wall * VarianceOfShare(ShareOf(actual, wall), rank.actual.samples) +
                     usual_wall * usual_wall *
                         VarianceOfShare(ShareOf(usual, usual_wall), usual_samples));
  };
  rank.error_s = error_of(rank.waited_s, rank.usually_waited_s);
  // Peers may run other functions, as stages do, so there only the causes count.
  std::map<std::pair<Cause, int32_t>, std::pair<double, double>> parts;
  for (const Tally* tally : {&rank.actual, &rank.usual}) {
    for (const auto& [spot, time] : tally->spots) {
      const Reading reading = run_->Read(spot);
      const bool is_known = reading.waiting == Waiting::kNever;
      if (!is_known && (!is_with_past_ || IsWait(spot))) continue;
      auto& [actual, usual] =
          parts[is_known ? std::pair(reading.cause, 0)
                         : std::pair(Cause::kUnknown, run_->stacks.FunctionOf(spot.first))];
      (tally == &rank.actual ? actual : usual) += time;
    }
  }
  for (const auto& [key, time] : parts) {
    if (time.first - time.second <= rank.part_s) continue;
    rank.part_cause = key.first;
    rank.part_s = time.first - time.second;
    rank.part_error_s = error_of(time.first, time.second);
  }
  if (rank.part_s > 3 * rank.part_error_s &&
      rank.part_s / rank.part_error_s > rank.own_s / rank.error_s &&
      rank.part_s < rank.own_s + 2 * rank.error_s) {
    rank.own_s = std::max(rank.own_s, rank.part_s);
    rank.error_s = rank.part_error_s * rank.own_s / rank.part_s;
  }
  // Processor time is exact too, but the same work can take a little more or less of it.
  const double cpu_s = rank.extra(Tally::kCpu);
  const double cpu_error_s = 0.06 * rank.usual[Tally::kCpu] + 0.02 * wall;
  if (!SpinsIn(rank.actual) && !SpinsIn(rank.usual) &&
      std::abs(cpu_s - rank.own_s) < 2.5 * rank.error_s &&
      cpu_s / cpu_error_s > std::max(rank.own_s / rank.error_s, kLeastScoreWithPast)) {
    rank.own_s = std::max(rank.own_s, cpu_s);
    rank.error_s = cpu_error_s * rank.own_s / cpu_s;
  }
  // These counters are exact, and also see a rank that is kept from a core inside a collective.
  const double counted =
      std::max({rank.ExtraContention(), rank.extra(Tally::kStopped), rank.extra(Tally::kGc)});
  if (counted > rank.own_s - rank.error_s && counted > 0.1 * wall) {
    rank.own_s = std::max(rank.own_s, counted);
    rank.error_s = 0;
  }
}

Excess Comparison::Mean(const std::vector<const Excess*>& some) const {
  std::vector<const Excess*> chosen = some;
  for (size_t i = 0; some.empty() && i < ranks_.size(); ++i) chosen.push_back(&ranks_[i]);
  const double share = 1 / static_cast<double>(chosen.size());
  Excess mean;
  for (const Excess* rank : chosen) {
    mean.actual.Add(rank->actual, share);
    mean.actual.samples += rank->actual.samples;
    mean.usual.Add(rank->usual, share);
    mean.own_s += rank->own_s * share;
    mean.error_s = std::hypot(mean.error_s, rank->error_s * share);
    mean.waited_s += rank->waited_s * share;
    mean.usually_waited_s += rank->usually_waited_s * share;
  }
  return mean;
}

bool Comparison::TakeTurns(const std::vector<const Excess*>& late) const {
  if (!is_with_past_) return false;
  const Excess& latest = *std::ranges::max(late, {}, &Excess::own_s);
  size_t count = 0;
  double total_s = 0;
  for (const Excess& rank : ranks_) {
    const bool has_same_cause =
        latest.part_cause != Cause::kUnknown && rank.part_cause == latest.part_cause &&
        rank.part_s > 2 * rank.part_error_s && rank.part_s > 0.12 * latest.part_s;
    if (!has_same_cause && std::ranges::count(late, &rank) == 0) continue;
    ++count;
    total_s += rank.own_s;
  }
  // Ranks that are late in the same steps would each have all of the loss.
  return (count >= 3 || 2 * count > ranks_.size()) && count > 1 &&
         total_s < std::min(1.6, 0.7 * static_cast<double>(count)) * latest.extra(Tally::kWall);
}

std::vector<const Excess*> Comparison::LateRanks() const {
  const Excess& latest = *std::ranges::max_element(ranks_, {}, &Excess::own_s);
  // If steps are clearly longer, something has made them so, and less evidence is needed.
  const bool explains_a_clear_loss =
      is_with_past_ && latest.extra(Tally::kWall) > 0.25 * latest.usual[Tally::kWall] &&
      latest.own_s > 0.6 * latest.extra(Tally::kWall);
  // Among many ranks, one is more likely to stand out by chance. These may be the pick of more.
  const size_t rank_count = ranks_.size() + run_->ranks.size() - run_->read_count;
  const double least_score = (explains_a_clear_loss ? kLeastScoreForAClearLoss
                              : is_with_past_       ? kLeastScoreWithPast
                                                    : kLeastScoreWithPeers) +
                             0.25 * std::log2(std::max(static_cast<double>(rank_count) / 8, 1.0));
  std::vector<const Excess*> late;
  double late_s = 0;
  double others_s = 0;
  for (const Excess& rank : ranks_) {
    // A busy rank takes cores from its neighbours, which is not their fault.
    const bool is_bystander = latest.ExtraContention() < latest.own_s / 2;
    const double own_s =
        rank.own_s - (is_bystander && &rank != &latest ? std::max(rank.ExtraContention(), 0.0) : 0);
    const bool is_late = own_s > 0.5 * latest.own_s && own_s > least_score * rank.error_s;
    if (is_late) late.push_back(&rank);
    (is_late ? late_s : others_s) += own_s;
  }
  const auto others = static_cast<double>(ranks_.size() - late.size());
  if (late.empty() || others == 0 ||
      others_s / others > 0.35 * late_s / static_cast<double>(late.size()) || TakeTurns(late))
    return {};
  return late;
}

}  // namespace npud::why
