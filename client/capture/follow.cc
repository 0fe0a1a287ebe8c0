#include "client/capture/follow.h"

#include <condition_variable>
#include <mutex>
#include <set>

#include "common/api/capture_state.h"

namespace npud {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kProgressPeriod{100};
// However short the timeout is, a host has this long for its first answer, or it would seem dead.
constexpr std::chrono::seconds kFirstAnswerTime{5};

// Watches a capture on the hosts. Its coroutines may outlive Follow, so they share its ownership.
class CaptureWatch : public std::enable_shared_from_this<CaptureWatch> {
 public:
  CaptureWatch(Fleet& fleet, std::string id) : fleet_(fleet), id_(std::move(id)) {}

  // The caller has the lock.
  void Start(std::vector<size_t> hosts) {
    watchers += hosts.size();
    net::Spawn([self = shared_from_this(), hosts = std::move(hosts)] {  //
      return self->WatchAll(hosts);
    });
  }

  // It guards the other public members.
  std::mutex mutex;
  std::condition_variable all_ended;
  CaptureReplies latest;
  std::vector<HostError> lost;
  size_t watchers = 0;
  std::set<size_t> unheard;  // Hosts that have given neither a view nor an error.
  Clock::time_point last_first_answer = Clock::now();
  bool has_changed = true;
  bool is_abandoned = false;  // Follow has taken the replies.

 private:
  // Hosts whose connections are not kept give one view each, and are then watched in batches.
  net::Task WatchAll(const std::vector<size_t>& hosts) {
    std::vector<size_t> batched;
    const std::function<net::Task(size_t)> begin = [&](size_t i) -> net::Task {
      const size_t index = hosts[i];
      if (fleet_.IsKept(index)) {
        const Connection ignored = co_await fleet_.Connect(index);
        net::Spawn([self = shared_from_this(), index] { return self->WatchToEnd(index); });
        co_return;
      }
      bool goes_on = true;
      if (IsUnheard(index)) goes_on = co_await Watch(index, /*once=*/true);
      if (goes_on) batched.push_back(index);
    };
    co_await net::ForEach(hosts.size(), fleet_.width(), begin);
    const std::function<net::Task(size_t)> finish = [&](size_t i) {
      return WatchToEnd(batched[i]);
    };
    co_await net::ForEach(batched.size(), fleet_.width(), finish);
  }

  net::Task WatchToEnd(size_t index) { co_await Watch(index, /*once=*/false); }

  // Returns whether the host has still to be watched.
  asio::awaitable<bool> Watch(size_t index, bool once) {
    bool is_settled = false;
    const DaemonConnection::Observer observer = [&](v1::Capture capture) {
      is_settled = IsSettled(capture);
      rosters_.DropRepeats(index, capture);
      const std::lock_guard lock(mutex);
      if (!is_abandoned) latest[index].reply = std::move(capture);
      NoteAnswer(index);
      return !once;
    };
    const absl::Status status = co_await fleet_.Ask(index, &DaemonConnection::Watch, id_, observer);
    if (once && status.ok() && !is_settled) co_return true;
    const std::lock_guard lock(mutex);
    if (!status.ok() && !is_abandoned) NoteError(index, status);
    NoteAnswer(index);
    if (--watchers == 0) all_ended.notify_one();
    co_return false;
  }

  bool IsUnheard(size_t index) {
    const std::lock_guard lock(mutex);
    return unheard.contains(index);
  }

  void NoteAnswer(size_t index) {
    has_changed = true;
    if (unheard.erase(index) > 0) last_first_answer = Clock::now();
  }

  void NoteError(size_t index, const absl::Status& status) {
    if (!latest[index].reply.ok()) {
      latest[index].reply = status;
      return;
    }
    lost.push_back({fleet_.name(index), status});
    for (v1::RankResult& rank : *latest[index].reply->mutable_ranks()) {
      if (IsOver(rank)) continue;
      rank.set_unconfirmed(true);
      rank.set_error("it was " + StateName(rank.state()) +
                     " when its daemon was last heard; its result is not known");
    }
  }

  Fleet& fleet_;
  const std::string id_;
  RosterFilter rosters_;
};

std::vector<size_t> HostsWhere(const CaptureReplies& replies, auto is_wanted) {
  std::vector<size_t> hosts;
  for (size_t index = 0; index < replies.size(); ++index) {
    if (is_wanted(replies[index].reply)) hosts.push_back(index);
  }
  return hosts;
}

}  // namespace

Outcome Follow(Fleet& fleet, FollowOptions options,
               const std::function<bool(const Progress&)>& show) {
  fleet.KeepConnections(true);
  const auto watch = std::make_shared<CaptureWatch>(fleet, options.id);
  const bool started_here = !options.started.empty();
  std::unique_lock lock(watch->mutex);
  watch->latest = std::move(options.started);
  for (size_t index = 0; !started_here && index < fleet.size(); ++index) {
    watch->latest.push_back({fleet.name(index), absl::UnavailableError("no answer yet")});
    watch->unheard.insert(index);
  }
  watch->Start(HostsWhere(watch->latest, [&](const auto& reply) {
    return !started_here || (reply.ok() && !IsSettled(*reply));
  }));
  bool may_ask_again = !started_here;
  const Clock::time_point start = Clock::now();
  Progress progress;
  for (bool goes_on = true; goes_on;) {
    // A host may have been asked just before it was armed, or before its ranks had reconnected.
    if (watch->watchers == 0 && std::exchange(may_ask_again, false)) {
      auto hosts =
          HostsWhere(watch->latest, [](auto& reply) { return absl::IsNotFound(reply.status()); });
      if (!hosts.empty() && Merge(options.id, watch->latest, options.selector).gaps.any)
        watch->Start(std::move(hosts));
    }
    const Clock::time_point now = Clock::now();
    const bool timed_out =
        options.timeout_s && now - start >= std::chrono::duration<double>(*options.timeout_s) &&
        (watch->unheard.empty() || now - watch->last_first_answer >= kFirstAnswerTime);
    if (watch->watchers == 0 || timed_out) break;
    if (std::exchange(watch->has_changed, false)) progress = ProgressOf(PartsOf(watch->latest));
    lock.unlock();
    goes_on = show(progress);
    lock.lock();
    watch->all_ended.wait_for(lock, kProgressPeriod,
                              [&] { return watch->watchers == 0 || !goes_on; });
  }
  watch->is_abandoned = true;
  lock.unlock();
  fleet.KeepConnections(false);
  Outcome outcome = Merge(options.id, std::exchange(watch->latest, {}), options.selector);
  outcome.errors.insert(outcome.errors.end(), watch->lost.begin(), watch->lost.end());
  return outcome;
}

}  // namespace npud
