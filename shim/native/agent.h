// The shim's own thread. It talks to the daemon and keeps the deadlines, and never needs the GIL.
// While it is connected and no capture is in progress, it does not wake.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "ipc/runtime_dir.h"
#include "ipc/status_page.h"
#include "shim/native/capture_tracker.h"
#include "shim/native/guarded_fd.h"
#include "shim/native/resources.h"

namespace npud::shim {

// Thread-safe. No method waits for the daemon.
class Agent {
 public:
  struct Options {
    std::vector<ipc::RuntimeDir> dirs;
    pthread_t main_thread{};
    // Asks for a call on the main thread, which ends in OnInterrupted. It must not block, and
    // returns false if it could not ask.
    std::function<bool()> interrupt_main_thread;
    // Gives a "stacks" message. It runs on a thread of its own, and may wait for the GIL for good.
    std::function<ipc::Message()> read_stacks;
  };

  // Throws std::system_error if it cannot get its thread or descriptors.
  Agent(StepCounter& steps, Options options, ipc::Message facts);
  ~Agent();

  void SetFacts(ipc::Message facts);

  // Arms a request of the job's own. This one does wait for the disk. Returns "error" with the
  // reason for a refusal; with `begin_here`, otherwise the claimed request.
  ipc::Message ArmOwn(ipc::Message arm, bool begin_here);

  // See CaptureTracker.
  ipc::Message Report(const std::string& id);
  std::optional<ipc::Message> Claim(bool at_boundary);
  std::optional<CaptureTracker::Stop> StopRequest();
  void RequestStop(const std::string& id, CaptureTracker::Stop stop);
  void Update(const std::string& id, const ipc::Message& changes);

  // Allows the next interruption, after a short rest.
  void OnInterrupted();

  // Gives the daemon a socket for a capture's files or its parser's verdict, as `type` says.
  void HandOver(const std::string& type, const std::string& id, int socket);

  // Fails any capture that holds the process, sends what is owed, and disconnects for good.
  void Close(const std::string& reason);

  // After Close, read_stacks is not called again.
  bool IsReadingStacks();
  void AwaitStacks();  // For a second at most.

  // For pthread_atfork. In the child the agent is dead, and must be leaked.
  void BeforeFork() { mutex_.lock(); }
  void AfterForkInParent() { mutex_.unlock(); }
  void AfterForkInChild();

 private:
  void Run();
  bool RunOnce();
  void Connect();
  void ReadOrder();
  // Takes `lock`, which holds the mutex, off while it uses the disk. Returns the refusal, or "".
  std::string Arm(Plan plan, std::unique_lock<std::mutex>& lock);
  void GuardResources();

  // These need the mutex.
  bool Send(const ipc::Message& message, int attachment = -1);
  bool Flush();
  void StartReadingStacks();
  void Wake();

  StepCounter& steps_;
  const Options options_;
  const std::string instance_;
  std::unique_ptr<ipc::StatusPage, ipc::PageUnmapper> page_;

  // The agent's thread only.
  Time next_connect_;
  Time next_guard_;
  std::optional<std::pair<std::string, ResourceGuard>> guard_;  // With its capture's id.

  std::mutex mutex_;  // Guards the rest. Never held across a call that can block.
  GuardedFd page_fd_;
  GuardedFd wake_reader_;
  GuardedFd wake_writer_;
  GuardedFd socket_;
  std::string runtime_dir_;
  bool connected_ = false;
  bool closed_ = false;
  ipc::Message facts_;
  bool facts_unsent_ = false;
  bool reading_stacks_ = false;
  std::condition_variable stacks_read_;
  Time next_interrupt_;  // Time::max() while one is outstanding.
  CaptureTracker tracker_;

  std::thread thread_;
};

}  // namespace npud::shim
