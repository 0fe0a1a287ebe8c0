// The core as the threads that serve callers see it: blocking calls, run on the loop.
#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <functional>
#include <future>
#include <list>
#include <map>
#include <string>

#include "daemon/core/coordinator.h"
#include "daemon/files/held_files.h"
#include "daemon/records/ended_records.h"
#include "daemon/system/event_loop.h"

namespace npud {

// The loop must run for as long as any thread is inside a call.
class CoreClient {
 public:
  // Given each new view of a capture; returns true to stop following it.
  using Observer = std::function<bool(const v1::Capture&)>;
  // Tells whether the caller has left.
  using Abandoned = std::function<bool()>;

  // Keeps captures beyond the daemon's life.
  class Storage {
   public:
    virtual ~Storage() = default;
    // On the loop.
    virtual void OnChange(const std::string& id) = 0;
    // Returns once the changes so far would survive a kill, or with the reason why they would not.
    virtual absl::Status AwaitSaved() = 0;
  };

  CoreClient(EventLoop& loop, const Host& host, const HeldFiles& held_files, EndedRecords& ended,
             Policy policy);

  // Loop thread only.
  Coordinator& core() { return core_; }
  EndedRecords& ended() { return ended_; }

  // Runs `function` on the loop, and returns its result. Not for the loop's own thread.
  template <typename Function>
  auto OnLoop(Function function) {
    const auto task = std::make_shared<std::packaged_task<decltype(function())()>>(function);
    auto result = task->get_future();
    Post([task] { (*task)(); });
    return result.get();
  }
  // Runs `is_ready` on the loop, now and after each event, until it holds, the deadline has passed,
  // or Close is called, which alone is an error. Not for the loop's own thread.
  absl::Status AwaitOnLoop(std::function<bool()> is_ready, Time deadline = Time::max());
  // The same with no deadline, for a caller who may leave. That gives CANCELLED.
  absl::Status AwaitForCaller(const std::function<bool()>& is_ready, const Abandoned& abandoned);
  void Post(EventLoop::Task task) { loop_.Post(std::move(task)); }
  // While the loop does not run. It may be null.
  void SetStorage(Storage* storage) { storage_ = storage; }

  const std::string& host_name() const { return host_name_; }
  v1::HostStatus Status(const Caller& caller, bool step_times = false);
  v1::CaptureList List(const Caller& caller);

  absl::StatusOr<v1::Capture> Preview(const Caller& caller, const v1::StartCaptureRequest& request);
  // Returns once every rank has answered and, unless the request holds them, has a start.
  absl::StatusOr<v1::Capture> Start(const Caller& caller, const v1::StartCaptureRequest& request);
  // Returns once every rank has answered.
  absl::StatusOr<v1::Capture> Release(const Caller& caller, const v1::ReleaseRequest& request);
  absl::StatusOr<v1::Capture> SetMonitor(const Caller& caller, const v1::MonitorOptions& options);
  absl::StatusOr<CaptureFiles> Files(const Caller& caller, const std::string& id);
  // Returns once every rank has stopped recording, or is stuck.
  absl::StatusOr<v1::Capture> Cancel(const Caller& caller, const v1::CaptureRef& ref);
  // Returns the view at which `observer` stopped, once it is saved. Views that it was too slow for
  // are skipped.
  absl::StatusOr<v1::Capture> Follow(const Caller& caller, const std::string& id,
                                     const Observer& observer, const Abandoned& abandoned);

  // Makes every wait, now and later, fail with UNAVAILABLE.
  void Close();

 private:
  // `find` runs on the loop, and gives the capture's key.
  absl::StatusOr<v1::Capture> FollowKey(const Caller& caller,
                                        const std::function<absl::StatusOr<std::string>()>& find,
                                        const Observer& observer, const Abandoned& abandoned);
  // Runs `ask` on the loop, and returns the capture that it names once every rank has answered.
  absl::StatusOr<v1::Capture> AskRanks(const Caller& caller,
                                       const std::function<absl::StatusOr<std::string>()>& ask);
  void WakeWaiters();
  void AwaitSaved(v1::Capture& view);
  void OnChange(const std::string& id);
  void ScheduleExpiry();

  EventLoop& loop_;
  const HeldFiles& held_files_;
  EndedRecords& ended_;
  const std::string host_name_;
  Coordinator core_;
  Storage* storage_ = nullptr;
  std::optional<Time> expiry_time_;
  EventLoop::Handle expiry_timer_;

  struct Waiter {
    std::function<bool()> is_ready;
    Time deadline;
    EventLoop::Handle timer;
    std::promise<absl::Status> wake;
  };
  std::list<Waiter> waiters_;  // Loop thread only.
  // By key, for the captures that are followed. The next change sets the flag and removes it.
  std::map<std::string, std::shared_ptr<bool>> change_flags_;  // Loop thread only.
  std::atomic<bool> closed_ = false;
};

}  // namespace npud
