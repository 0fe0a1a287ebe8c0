// The capture feature: arms requests, keeps their deadlines, and guards the disk and the memory.
#pragma once

#include "shim/native/capture_tracker.h"
#include "shim/native/connection.h"
#include "shim/native/resources.h"

namespace npud::shim {

// Thread-safe.
class Captures : public Feature {
 public:
  // `interrupt` asks for a call on the main thread, which ends in OnInterrupted. It must not block,
  // and returns false if it could not ask.
  Captures(Connection& connection, StepCounter& steps, pthread_t main_thread,
           std::function<bool()> interrupt)
      : connection_(connection), interrupt_(std::move(interrupt)), tracker_(steps, main_thread) {}

  // Arms a request of the job's own, and claims it if `begin_here`. This one waits for the disk.
  Expected<std::optional<Request>> ArmOwn(Request request, bool begin_here);
  std::optional<Request> Claim(bool at_boundary);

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

  // Allows the next interruption, after a short rest.
  void OnInterrupted();
  // Gives the daemon a socket for a capture's files or its parser's verdict.
  void HandOver(const ipc::Message& handover, int socket);
  // Fails any capture that holds the process. It needs the connection's lock.
  void Fail(const std::string& reason);

 private:
  ipc::Capability capability() const override { return ipc::Capability::kCapture; }
  void OnMessage(const ipc::Message& message, Lock& lock) override;
  void OnMessageWhileOff(const ipc::Message& message) override;
  Time OnWake(Lock& lock) override;
  bool Flush() override;
  void OnConnected() override { tracker_.ResendAll(); }
  void OnAbandoned() override;

  Expected<void> Arm(Plan plan, Lock& lock);
  std::optional<Request> ClaimLocked(bool at_boundary);
  void GuardResources(Lock& lock);

  Connection& connection_;
  const std::function<bool()> interrupt_;
  CaptureTracker tracker_;
  Time next_interrupt_;  // Time::max() while one is outstanding.

  // The connection's thread only.
  Time next_guard_;
  std::optional<std::pair<std::string, ResourceGuard>> guard_;  // With its capture's id.
};

}  // namespace npud::shim
