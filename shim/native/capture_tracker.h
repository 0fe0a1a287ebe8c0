// The life of a capture inside one process, with its deadlines. Python drives the profiler; this
// decides when it has to act, and holds the reports that the daemon is owed.
//
//   armed --Claim--> claimed --> recording --> stopping --> writing --> (final, or parsing)
//
// A held capture stays armed until Release. A later Release can send one that has begun back to
// armed: must_restart() then holds until Python has discarded what it recorded.
//
// It has no clock, thread or lock of its own.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "shim/base/step_counter.h"
#include "shim/native/plan.h"

namespace npud::shim {

// What Python tells of the capture that it drives.
enum class Transition {
  kProgress,   // Only the measures change.
  kWarmingUp,  // The profiler is prepared, and records nothing yet.
  kRecording,
  kDiscarded,  // It is armed again.
  kStopping,
  kWriting,
  kParsing,  // A parser has the data, and the process is free again.
};

struct Outcome {
  ipc::State state;  // A final one.
  std::string reason;

  void Fields(auto visit) {
    visit("state", state);
    visit("reason", reason);
  }
};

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
  // How long writing may make no progress: in all, and after a cancel or the --timeout.
  static constexpr std::chrono::seconds kWritingPatience{60};
  static constexpr std::chrono::seconds kUrgentWritingPatience{5};
  static constexpr std::chrono::seconds kHoldLimit{60};
  static constexpr size_t kMaxReports = 8;

  struct Wake {
    bool interrupt_main_thread = false;
    Time next = Time::max();
    bool has_become_late = false;  // Once for a recording whose thread has not come to stop it.
  };

  CaptureTracker(StepCounter& steps, pthread_t main_thread)
      : steps_(steps), main_thread_(main_thread) {}

  Expected<void> CheckFree() const;
  Expected<void> CheckInTime(const Plan& plan) const;
  // Sends a known capture's report again. Returns false for an unknown one.
  bool Repeat(const std::string& id);
  // Reports the refusal, and returns it.
  Problem Refuse(const Plan& plan, Problem problem);
  Expected<void> Arm(Plan plan, Time now, int64_t now_unix_ms);
  // Lets a held capture start as it was asked to, or moves any to another step. If that has
  // passed, the report says "held".
  void Release(const ipc::Release& release);
  // Ends an armed capture at once, and asks the job's thread to end a later one. The outcome is
  // what the capture becomes if it has data.
  void RequestStop(const std::string& id, Outcome stop, Time now);
  // Likewise, but it does not wait for the step's end, because each moment adds to the cost.
  void RequestStopAtOnce(const std::string& id, Outcome stop, Time now);
  // Applies the deadlines. Call it again at Wake::next, and after any other call.
  Wake Advance(Time now);

  // From the job's thread: the request, if the capture has to begin here and now. `at_entry` is
  // for a boundary at which a step begins, where that is not where the one before has ended.
  std::optional<Request> Claim(bool at_boundary, pthread_t thread, Time now, bool at_entry = false);
  std::optional<Outcome> stop_request() const { return active_ ? active_->stop : std::nullopt; }
  bool must_restart() const { return active_ && active_->restarts && !active_->stop; }
  // Neither changes a capture that has ended.
  void Apply(const std::string& id, Transition transition, const ipc::Measures& measures, Time now);
  void End(const std::string& id, const Outcome& outcome, const ipc::Measures& measures = {});

  // For the capture that holds the process: before kRecording, and while it is being written.
  void Describe(Recording recording);
  void NoteWriting(Time now);

  // The capture that holds the process, if there is one.
  const Plan* plan() const { return active_ ? &active_->plan : nullptr; }
  bool StepsOnAnotherThread() const {
    return steps_.has_stepped() && !steps_.SteppedLastOn(main_thread_);
  }
  bool has_begun() const { return active_ && active_->phase != Phase::kArmed; }
  bool is_recording() const { return active_ && active_->phase == Phase::kRecording; }
  bool is_stopping() const { return active_ && active_->phase == Phase::kStopping; }
  bool is_writing() const { return active_ && active_->phase == Phase::kWriting; }
  // Names one run of a profiler, from its start until its data is written or discarded.
  std::optional<Time> recording_since() const {
    return active_ ? active_->recording_since : std::nullopt;
  }
  std::optional<ipc::Report> report(const std::string& id);

  // Passes changed reports to `send` until it returns false. Returns whether all were sent.
  bool Flush(const std::function<bool(const ipc::Report&)>& send);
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
    std::optional<Outcome> stop;
    Time stop_requested_at;
    bool stops_at_once = false;
    bool is_late = false;
    bool is_cancelled = false;
    std::optional<Time> recording_since;
    bool restarts = false;  // It has begun at a step that other ranks missed.
  };

  struct Report : ipc::Report {
    bool unsent = true;
  };

  bool IsActive(const std::string& id) const {
    return active_ && active_->plan.request.capture == id;
  }
  Report& NewReport(const Plan& plan, ipc::State state);
  Report* FindReport(const std::string& id);
  void EndArmed(ipc::State state, const std::string& reason);
  // Sets the trigger for the armed plan. Fails if its start cannot be met.
  Expected<void> Aim();
  void Enter(Phase phase, Time now);
  void Restart();
  void Forget();
  bool StartsBetweenSteps() const;
  void AdvanceArmed(Time now, Wake& wake);
  void AdvanceRecording(Time now, Wake& wake);
  void AdvanceWriting(Time now, Wake& wake);
  void MarkStuck(const std::string& reason);

  StepCounter& steps_;
  const pthread_t main_thread_;
  std::optional<Active> active_;
  std::deque<Report> reports_;  // Oldest first.
};

}  // namespace npud::shim
