// The life of a capture inside one process, with its deadlines. Python drives the profiler; this
// decides when it has to act, and holds the reports that the daemon is owed.
//
//   armed --Claim--> claimed --> recording --> stopping --> writing --> (final, or parsing)
//
// A held capture stays armed until Release. A later Release can send one that has begun back to
// armed, by the stop state "restart".
//
// It has no clock, thread or lock of its own.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "ipc/message.h"
#include "shim/native/plan.h"
#include "shim/native/step_counter.h"

namespace npud::shim {

class CaptureTracker {
 public:
  // Without --timeout, an armed capture ends after this long with no step.
  static constexpr std::chrono::minutes kStallLimit{10};
  // A start or stop by the clock waits this long for a step's end, where the trace cuts cleanly.
  static constexpr std::chrono::milliseconds kBoundaryGrace{100};
  // How long the job's thread may take to respond to a cancel or a limit, to the clock, and to
  // get through the profiler's stop.
  static constexpr std::chrono::seconds kUrgentPatience{2};
  static constexpr std::chrono::seconds kClockPatience{10};
  static constexpr std::chrono::seconds kStoppingPatience{120};
  static constexpr std::chrono::seconds kHoldLimit{60};
  static constexpr size_t kMaxReports = 8;

  struct Stop {
    std::string state;  // What the capture becomes, if it has data: done, partial or cancelled.
    std::string reason;
  };

  struct Wake {
    bool interrupt_main_thread = false;
    Time next = Time::max();
  };

  CaptureTracker(StepCounter& steps, pthread_t main_thread)
      : steps_(steps), main_thread_(main_thread) {}

  // Why a new capture cannot begin now, or "".
  std::string WhyBusy() const;
  std::string WhyTooLate(const Plan& plan) const;
  // Sends a known capture's report again. Returns false for an unknown one.
  bool Repeat(const std::string& id);
  void Refuse(const Plan& plan, const std::string& reason);
  void Arm(Plan plan, Time now, int64_t now_unix_ms);
  // Lets a held capture start as it was asked to; or moves any to `start_step`. If that has
  // passed, the report says "held". The report carries `round` back.
  void Release(const std::string& id, std::optional<int64_t> start_step, int64_t round);
  // Ends an armed capture at once, and asks the job's thread to end a later one.
  void RequestStop(const std::string& id, Stop stop, Time now);
  // Applies the deadlines. Call it again at Wake::next, and after any other call.
  Wake Advance(Time now);

  // From the job's thread: the request, if the capture has to begin here and now.
  std::optional<ipc::Message> Claim(bool at_boundary, pthread_t thread, Time now);
  std::optional<Stop> stop_request() const;
  // Merges `changes` into the report. The key "phase" moves the capture along.
  void Update(const std::string& id, const ipc::Message& changes, Time now);

  // The capture that holds the process, if there is one; and its report, while it records.
  const Plan* plan() const { return active_ ? &active_->plan : nullptr; }
  const ipc::Message* recording();
  const ipc::Message* report(const std::string& id);

  // Passes changed reports to `send` until it returns false. Returns whether all were sent.
  bool Flush(const std::function<bool(const ipc::Message&)>& send);
  // A new daemon knows nothing.
  void ResendAll();

 private:
  enum class Phase { kArmed, kClaimed, kRecording, kStopping, kWriting };

  struct Active {
    Plan plan;
    Phase phase = Phase::kArmed;
    Time armed_at;
    Time due_at;  // No start before this.
    Time phase_since;
    int64_t step_when_armed = 0;
    bool on_main_thread = false;
    std::optional<Stop> stop;
    Time stop_requested_at;
    bool restarts = false;  // It has begun at a step that other ranks missed.
  };

  struct Report {
    ipc::Message message;
    bool unsent = true;
  };

  ipc::Message& NewReport(const Plan& plan);
  Report* FindReport(const std::string& id);
  void EndArmed(const std::string& state, const std::string& reason);
  // Sets the trigger for the armed plan. Returns why its start cannot be met, or "".
  std::string Aim();
  void Restart();
  void Forget();
  bool StartsBetweenSteps() const;
  void AdvanceArmed(Time now, Wake& wake);
  void AdvanceRecording(Time now, Wake& wake);
  void MarkStuck(const std::string& reason);

  StepCounter& steps_;
  const pthread_t main_thread_;
  std::optional<Active> active_;
  std::deque<Report> reports_;  // Oldest first.
};

}  // namespace npud::shim
