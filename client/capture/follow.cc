#include "client/capture/follow.h"

#include <condition_variable>
#include <set>
#include <thread>

#include "common/api/capture_state.h"

namespace npud {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kProgressPeriod{100};
// However short the timeout is, a host has this long for its first answer, or it would seem dead.
constexpr double kFirstAnswerSeconds = 5;

// What the watching threads have heard. They may outlive Follow, so they share ownership.
struct WatchState {
  std::mutex mutex;
  std::condition_variable watcher_ended;
  CaptureReplies latest;
  std::vector<HostError> lost;
  size_t watchers = 0;
  std::set<size_t> unheard;  // Hosts that have given neither a view nor an error.
};

void WatchHost(Fleet& fleet, size_t index, const std::string& id, WatchState& state) {
  const auto daemon = fleet.Daemon(index);
  absl::Status status = daemon.status();
  if (daemon.ok()) {
    status = (*daemon)->Watch(id, [&](const v1::Capture& capture) {
      const std::lock_guard lock(state.mutex);
      state.latest[index].reply = capture;
      state.unheard.erase(index);
    });
  }
  const std::lock_guard lock(state.mutex);
  if (!status.ok() && state.latest[index].reply.ok()) {
    state.lost.push_back({fleet.name(index), status});
    for (v1::RankResult& rank : *state.latest[index].reply->mutable_ranks()) {
      if (IsOver(rank)) continue;
      rank.set_unconfirmed(true);
      rank.set_error("it was " + StateName(rank.state()) +
                     " when its daemon was last heard; what came of it is not known");
    }
  } else if (!status.ok()) {
    state.latest[index].reply = status;
  }
  state.unheard.erase(index);
  --state.watchers;
  state.watcher_ended.notify_one();
}

}  // namespace

Outcome Follow(Fleet& fleet, FollowOptions options,
               const std::function<bool(const v1::Capture&)>& progress) {
  const auto state = std::make_shared<WatchState>();
  const bool started_here = !options.started.empty();
  state->latest = std::move(options.started);
  std::unique_lock lock(state->mutex);
  const auto watch = [&](size_t index) {
    ++state->watchers;
    std::thread([&fleet, index, id = options.id, state] {
      WatchHost(fleet, index, id, *state);
    }).detach();
  };
  for (size_t index = 0; index < fleet.size(); ++index) {
    if (!started_here) {
      state->latest.push_back({fleet.name(index), absl::UnavailableError("no answer yet")});
      state->unheard.insert(index);
    } else if (const auto& reply = state->latest[index].reply; !reply.ok() || IsSettled(*reply)) {
      continue;
    }
    watch(index);
  }
  bool may_ask_again = !started_here;
  const Clock::time_point start = Clock::now();
  for (bool goes_on = true;;) {
    Outcome outcome = Merge(options.id, state->latest, options.selector);
    // A host may have been asked just before it was armed, or before its ranks had reconnected.
    if (state->watchers == 0 && outcome.gaps.any && std::exchange(may_ask_again, false)) {
      for (size_t index = 0; index < fleet.size(); ++index) {
        if (absl::IsNotFound(state->latest[index].reply.status())) watch(index);
      }
    }
    const double elapsed_s = std::chrono::duration<double>(Clock::now() - start).count();
    const bool timed_out = options.timeout_s && elapsed_s >= *options.timeout_s &&
                           (state->unheard.empty() || elapsed_s >= kFirstAnswerSeconds);
    if (state->watchers == 0 || !goes_on || timed_out) {
      outcome.errors.insert(outcome.errors.end(), state->lost.begin(), state->lost.end());
      return outcome;
    }
    lock.unlock();
    goes_on = progress(outcome.capture);
    lock.lock();
    state->watcher_ended.wait_for(lock, kProgressPeriod,
                                  [&] { return state->watchers == 0 || !goes_on; });
  }
}

}  // namespace npud
