// The capture feature: arms requests, keeps their deadlines, and holds each to its budget.
// Its thread never waits for the output's file system.
#pragma once

#include "shim/native/capture_tracker.h"
#include "shim/native/connection.h"
#include "shim/native/folder_check.h"
#include "shim/native/resource_guard.h"

namespace npud::shim {

// Thread-safe.
class Captures : public Feature {
 public:
  struct Estimate {
    double stop_s = 0;
    double write_s = 0;
    int64_t memory_bytes = 0;
    int64_t disk_bytes = 0;
    bool fits_disk = true;
    bool fits_memory = true;
    bool fits_pause = true;

    void Fields(auto visit) {
      visit("stop_s", stop_s);
      visit("write_s", write_s);
      visit("memory_bytes", memory_bytes);
      visit("disk_bytes", disk_bytes);
      visit("fits_disk", fits_disk);
      visit("fits_memory", fits_memory);
      visit("fits_pause", fits_pause);
    }
  };

  // How to get a call that ends in OnInterrupted.
  enum class Route { kMainThread, kMainThreadAndEventLoop, kNewThread };

  // `interrupt` asks for such a call. It must not block, and returns false if it could not ask.
  // `silence` ends what any thread can end of a recording
  // whose own thread is late. It must not block either.
  Captures(Connection& connection, StepCounter& steps, pthread_t main_thread,
           std::function<bool(Route)> interrupt, std::function<void()> silence)
      : connection_(connection),
        interrupt_(std::move(interrupt)),
        silence_(std::move(silence)),
        tracker_(steps, main_thread) {}

  // Arms a request of the job's own, and claims it if `begin_here`. It waits for its FolderCheck.
  Expected<std::optional<Request>> ArmOwn(Request request, bool begin_here);
  std::optional<Request> Claim(bool at_boundary, bool at_entry = false);

  // Calls `use` with the tracker. What that changes leaves with the next resource check, so it
  // costs a step no system call.
  auto With(auto use) {
    const Lock lock = connection_.Acquire();
    return use(tracker_);
  }
  // Likewise, but the daemon hears at once.
  void Change(auto change) {
    const Lock lock = connection_.Acquire();
    change(tracker_);
    connection_.Flush();
    connection_.Wake();
  }

  // What stopping the capture that holds the process will take, as of the last check.
  Estimate estimate();
  // The processor clock of the thread that writes that capture, which shows its progress.
  void WatchWriter(clockid_t clock);

  // Whether the profiler is on, or its data is being written. It needs the connection's lock.
  bool slows_the_job() const { return tracker_.has_begun(); }

  // Allows the next interruption, after a short rest.
  void OnInterrupted();
  // Gives the daemon a socket for a capture's files or its parser's verdict.
  void HandOver(const ipc::Message& handover, int socket);
  // Fails any capture that holds the process. It needs the connection's lock.
  void Fail(const std::string& reason);

 private:
  // A daemon's request whose folder is being checked, and the orders that came for it meanwhile.
  struct Pending {
    Plan plan;
    FolderCheck folder;
    std::optional<ipc::Release> release;
    bool is_cancelled = false;
  };

  ipc::Capability capability() const override { return ipc::Capability::kCapture; }
  void OnMessage(const ipc::Message& message, Lock& lock) override;
  void OnMessageWhileOff(const ipc::Message& message) override;
  Time OnWake(Lock& lock) override;
  bool Flush() override;
  void OnConnected() override { tracker_.ResendAll(); }
  void OnAbandoned() override;

  void OnArm(Plan plan, Lock& lock);
  Expected<FolderCheck> BeginArming(Plan& plan);
  Expected<void> Arm(Plan plan, const Expected<OutputFolder>& folder);
  void FinishArming();
  std::optional<Request> ClaimLocked(bool at_boundary, bool at_entry = false);
  bool Interrupt();
  Time Guard(Lock& lock);

  Connection& connection_;
  const std::function<bool(Route)> interrupt_;
  const std::function<void()> silence_;
  CaptureTracker tracker_;
  Time next_interrupt_;  // Time::max() while one is outstanding.
  Estimate estimate_;
  std::optional<clockid_t> writer_clock_;

  // The connection's thread only.
  std::optional<Pending> pending_;
  std::optional<ResourceGuard> guard_;
  std::optional<Time> guarded_recording_;
  Time next_guard_;
  int64_t writer_ns_ = 0;
};

}  // namespace npud::shim
