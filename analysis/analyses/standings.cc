#include "analysis/analyses/standings.h"

namespace npud::analysis {
namespace {

// Of the step. Times on a CPU carry its scheduler's noise.
constexpr double kDeviceShare = 0.05;
constexpr double kCpuShare = 0.15;
constexpr double kCpuFloorUs = 5000;
// In median deviations of the stage's ranks.
constexpr double kOutlierDeviations = 4;
constexpr double kLateEndShare = 0.3;  // Of the step.
constexpr double kLeastLateEndOfAll = 0.1;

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

void CompareWithPeers(Standings& peers) {
  std::vector<const StepTimes*> steps;
  for (const Standing& each : peers) steps.push_back(each.times);
  const Distribution own(steps, [](const StepTimes& t) { return t.computing + t.free; });
  const Distribution own_and_preparing(
      steps, [](const StepTimes& t) { return t.computing + t.free + t.preparing; });
  const Distribution computing(steps, [](const StepTimes& t) { return t.computing; });
  const Distribution less_exposed(steps, [](const StepTimes& t) { return -t.exposed; });
  const double noise = kOutlierDeviations * own.Deviation();
  const double least_exposed = std::ranges::min(steps, {}, &StepTimes::exposed)->exposed;
  for (size_t i = 0; i < peers.size(); ++i) {
    peers[i] = {.rank = peers[i].rank,
                .times = steps[i],
                .extra = std::max(own.Excess(i), own_and_preparing.Excess(i)),
                .extra_within = own.Excess(i),
                .computing = computing.Excess(i),
                .waited_for = less_exposed.Excess(i),
                .noise = noise,
                .slack = steps[i]->exposed - least_exposed};
  }
}

// A delay after a step's last collective, as for a checkpoint, is waited for in the next step.
// This counts that wait in the step that caused it.
void MoveWaitsToTheirCauses(std::map<int32_t, Standings>& by_step) {
  std::map<const RankSteps*, Standing*> later;
  for (auto step = by_step.rbegin(); step != by_step.rend(); ++step) {
    for (Standing& each : step->second) {
      Standing* next = std::exchange(later[each.rank], &each);
      if (next == nullptr || next->times->step - 1 != step->first) continue;
      const double us = std::min(each.extra, next->waited_for - std::max(next->extra, 0.0));
      if (!each.IsMuch(us)) continue;
      next->waited_for -= us;
      each.waited_for = std::max(each.waited_for, 0.0) + us;
    }
  }
}

// The vendor's steps leave out the time from a step's last task to the next step's mark. A rank
// that is waited for and shows no extra time has spent it there, unless its capture has just begun.
void CountTimeBetweenSteps(std::map<int32_t, Standings>& by_step) {
  for (auto& [step, standings] : by_step) {
    for (Standing& each : standings) {
      if (each.rank->platform == Platform::kNpu && step != each.rank->steps.front().step &&
          each.IsMuch(each.waited_for - std::max(each.extra, 0.0)))
        each.extra = each.waited_for;
    }
  }
}

}  // namespace

bool Standing::IsMuch(double us) const {
  return rank->platform == Platform::kCpu ? us >= kCpuShare * step_us() && us >= kCpuFloorUs
                                          : us >= kDeviceShare * step_us();
}

std::map<int32_t, Standings> CompareSteps(const std::vector<const RankSteps*>& peers) {
  std::map<int32_t, Standings> by_step;
  for (const RankSteps* rank : peers) {
    for (const StepTimes& times : rank->steps) by_step[times.step].push_back({rank, &times});
  }
  std::erase_if(by_step, [](const auto& each) { return each.second.size() < 2; });
  for (auto& [step, standings] : by_step) CompareWithPeers(standings);
  MoveWaitsToTheirCauses(by_step);
  CountTimeBetweenSteps(by_step);
  return by_step;
}

std::optional<SlowStep> FindLateEnd(const Standings& last) {
  const auto unwaited = [](const Standing& each) {
    return each.extra_within - std::max(each.waited_for, 0.0);
  };
  const Standing& latest = *std::ranges::max_element(last, {}, unwaited);
  const double us = unwaited(latest);
  if (us < kLateEndShare * latest.step_us() || !latest.IsMuch(us) ||
      us < kLeastLateEndOfAll * latest.rank->total_us())
    return std::nullopt;
  return SlowStep{latest.times->step, latest.rank->rank, us};
}

}  // namespace npud::analysis
