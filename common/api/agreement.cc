#include "common/api/agreement.h"

#include <cmath>

#include "common/api/capture_state.h"
#include "common/api/peers.h"
#include "common/request/trace.h"

namespace npud {
namespace {

using JobRanks = std::vector<const v1::RankResult*>;

constexpr double kLeastMarginSeconds = 0.004;
constexpr double kMarginGrowth = 3;
constexpr double kShortestStepSeconds = 1e-6;
// A rank that has not stepped for this many of its steps is probably not about to.
constexpr double kPausedSteps = 4;
// Ranks in lockstep wait for each other, so over a few steps their paces are close.
constexpr double kMaxPaceRatio = 4;

double StepSeconds(const v1::Pace& pace) {
  return std::max(pace.step_seconds(), kShortestStepSeconds);
}

bool InLockstep(const JobRanks& ranks, double round_trip_s) {
  int64_t least_step = INT64_MAX;
  int64_t most_step = 0;
  double fastest = INFINITY;
  double slowest = 0;
  for (const v1::RankResult* rank : ranks) {
    if (!rank->pace().has_step()) return false;
    least_step = std::min(least_step, rank->pace().step());
    most_step = std::max(most_step, rank->pace().step());
    if (!rank->pace().has_step_seconds()) continue;
    fastest = std::min(fastest, StepSeconds(rank->pace()));
    slowest = std::max(slowest, StepSeconds(rank->pace()));
  }
  // The counts were read at different moments of the round trip.
  const double spread = 2 + round_trip_s / fastest;
  return static_cast<double>(most_step - least_step) <= spread &&
         (most_step == least_step || slowest <= fastest * kMaxPaceRatio);
}

// The count that a rank may have reached `margin_s` from now.
int64_t StepAfter(const v1::Pace& pace, double margin_s, bool trust_pauses) {
  if (!pace.has_step_seconds()) return pace.step();
  const double step_s = StepSeconds(pace);
  const double since_s = pace.seconds_since_step();
  if (trust_pauses && since_s > kPausedSteps * step_s + margin_s) return pace.step();
  const double ahead = (std::min(since_s, step_s) + margin_s) / step_s;
  return pace.step() + static_cast<int64_t>(std::clamp(ahead, 0.0, 1e9));
}

std::optional<int64_t> CommonStart(const v1::Capture& capture, const JobRanks& ranks,
                                   double round_trip_s) {
  const int round = capture.release_round();
  const bool too_late = std::any_of(ranks.begin(), ranks.end(), [](const v1::RankResult* rank) {
    return IsPastRecording(rank->state());
  });
  // A later round is for ranks that were found to be in lockstep, and one of them may be paused
  // by its profiler's start.
  if (!NeedsAgreement(capture.options()) || ranks.size() < 2 || too_late ||
      round >= kMaxAgreementRounds || (round == 0 && !InLockstep(ranks, round_trip_s))) {
    return std::nullopt;
  }
  const double margin_s = (2 * round_trip_s + kLeastMarginSeconds) * std::pow(kMarginGrowth, round);
  int64_t step = 0;
  for (const v1::RankResult* rank : ranks) {
    step = std::max(step, StepAfter(rank->pace(), margin_s, round == 0));
  }
  const v1::TraceOptions& options = capture.options();
  // The step that idle engines wait for is the prefill of their next request.
  const int64_t first = ranks[0]->pace().step();
  if (round == 0 && std::ranges::all_of(ranks, [&](const v1::RankResult* rank) {
        return rank->pace().between_steps() && rank->pace().step() == first;
      })) {
    return request::RoundUp(first + options.warmup(), options.start_roundup());
  }
  return request::RoundUp(step + 1 + options.warmup(), options.start_roundup());
}

}  // namespace

bool NeedsAgreement(const v1::TraceOptions& options) {
  return options.start_step() < 0 && options.has_iterations() && !options.has_profile_start_time();
}

std::optional<v1::ReleaseRequest> NextRelease(const v1::Capture& capture, double round_trip_s) {
  std::map<std::tuple<std::string, std::string, std::string>, JobRanks> ranks_of_job;
  for (const v1::RankResult& rank : capture.ranks()) {
    if (!EndedWithoutData(rank.state())) ranks_of_job[PeersOf(rank)].push_back(&rank);
  }
  v1::ReleaseRequest release;
  release.set_id(capture.id());
  release.set_round(capture.release_round() + 1);
  for (const auto& [peers, ranks] : ranks_of_job) {
    if (std::none_of(ranks.begin(), ranks.end(), std::mem_fn(&v1::RankResult::held))) continue;
    v1::ReleaseRequest::Start& start = *release.add_starts();
    start.set_job(ranks[0]->job());
    if (ranks[0]->has_role()) start.set_role(ranks[0]->role());
    if (ranks[0]->has_group()) start.set_group(ranks[0]->group());
    if (const auto step = CommonStart(capture, ranks, round_trip_s)) start.set_step(*step);
  }
  if (release.starts().empty() || capture.release_round() > kMaxAgreementRounds)
    return std::nullopt;
  return release;
}

void Agree(v1::Capture capture, std::chrono::steady_clock::time_point asked_at,
           const std::function<v1::Capture(const v1::ReleaseRequest&)>& release) {
  for (int round = 0; round <= kMaxAgreementRounds; ++round) {
    const auto now = std::chrono::steady_clock::now();
    const auto next = NextRelease(capture, std::chrono::duration<double>(now - asked_at).count());
    if (!next) return;
    asked_at = now;
    capture = release(*next);
  }
}

}  // namespace npud
