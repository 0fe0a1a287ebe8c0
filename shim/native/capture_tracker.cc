#include "shim/native/capture_tracker.h"

#include <algorithm>
#include <utility>

#include "common/request/trace.h"

namespace npud::shim {
namespace {

using ipc::State;

constexpr size_t kMaxWarnings = 32;
constexpr size_t kMaxWarningBytes = 1000;
constexpr size_t kMaxValueBytes = 4096;
constexpr int64_t kMaxStep = int64_t{1} << 52;
constexpr int64_t kMaxDelayMs = int64_t{1} << 40;

std::string SecondsText(Clock::duration time) {
  const auto ms = std::chrono::duration_cast<std::chrono::milliseconds>(time).count();
  return ms % 1000 == 0 ? std::to_string(ms / 1000) + " s" : std::to_string(ms) + " ms";
}

// Whether `deadline` has come. If not, `wake` is brought forward to it.
bool Reached(Time deadline, Time now, CaptureTracker::Wake& wake) {
  if (now < deadline) wake.next = std::min(wake.next, deadline);
  return now >= deadline;
}

void AddWarnings(ipc::Report& report, const ipc::Strings& warnings) {
  for (const std::string& warning : warnings) {
    const std::string text = warning.substr(0, kMaxWarningBytes);
    if (std::ranges::count(report.warnings, text) == 0 && report.warnings.size() < kMaxWarnings) {
      report.warnings.push_back(text);
    }
  }
}

void Merge(const ipc::Measures& measures, ipc::Report& report) {
  using ipc::Measures;
  for (const auto number : {&Measures::start_step, &Measures::steps_captured, &Measures::size_bytes,
                            &Measures::pause_us}) {
    if (measures.*number) report.*number = measures.*number;
  }
  if (!measures.path.empty()) report.path = measures.path.substr(0, kMaxValueBytes);
  AddWarnings(report, measures.warnings);
}

// The job's thread has responded, and the capture can no longer move to another step.
void Settle(ipc::Report& report, State state) {
  report.state = state;
  report.held = report.stuck = false;
  report.error.clear();
}

}  // namespace

Expected<void> CaptureTracker::CheckFree() const {
  if (!active_) return {};
  const std::string id = active_->plan.id();
  if (active_->phase == Phase::kWriting) {
    return Problem{"capture " + id + " is still being written; wait for it with 'npuctl wait " +
                   id + "'"};
  }
  return Problem{"capture " + id + (active_->phase == Phase::kArmed ? " is armed" : " is running") +
                 "; wait for it, or end it with 'npuctl cancel " + id + "'"};
}

Expected<void> CaptureTracker::CheckInTime(const Plan& plan) const {
  const int64_t begin = plan.start_step - plan.warmup;
  const int64_t step = steps_.step();
  if (plan.start_step < 0 || step < begin ||
      (step == begin && (step == 0 || steps_.is_between_steps())))
    return {};
  return Problem{"step " + std::to_string(begin) +
                 (plan.warmup > 0 ? ", where the warm-up begins," : "") +
                 " has passed (the process is at step " + std::to_string(step) +
                 "); use --start-step -1 for the next step"};
}

bool CaptureTracker::Repeat(const std::string& id) {
  Report* report = FindReport(id);
  if (report != nullptr) report->unsent = true;
  return report != nullptr;
}

Problem CaptureTracker::Refuse(const Plan& plan, Problem problem) {
  NewReport(plan, State::kRefused).error = problem.text.substr(0, kMaxValueBytes);
  return problem;
}

Expected<void> CaptureTracker::Arm(Plan plan, Time now, int64_t now_unix_ms) {
  if (active_) return Refuse(plan, CheckFree().problem());
  if (plan.start_step == 0 && !steps_.is_between_steps()) {
    plan.request.warnings.emplace_back(
        "step 0 has no previous step that marks its start, so the trace begins at the time of the "
        "request, before or during step 0");
  }
  Report& report = NewReport(plan, State::kArmed);
  report.held = plan.held;
  AddWarnings(report, plan.request.warnings);
  const std::chrono::milliseconds delay(
      std::clamp<int64_t>(plan.start_unix_ms - now_unix_ms, 0, kMaxDelayMs));
  active_ = Active{.plan = std::move(plan), .armed_at = now, .due_at = now + delay};

  Expected<void> aimed = report.held ? Expected<void>() : Aim();
  if (!aimed.ok()) EndArmed(State::kRefused, aimed.error());
  return aimed;
}

void CaptureTracker::Release(const ipc::Release& release) {
  Report* report = FindReport(release.capture);
  if (report == nullptr) return;
  report->unsent = true;
  report->round = release.round;
  report->held = false;
  if (!IsActive(release.capture)) return;
  if (active_->phase == Phase::kStopping || active_->phase == Phase::kWriting) return;
  Plan& plan = active_->plan;
  const bool has_begun = active_->phase != Phase::kArmed;
  if (release.start_step < 0) {
    if (has_begun || !std::exchange(plan.held, false)) return;
    if (const auto aimed = Aim(); !aimed.ok()) EndArmed(State::kRefused, aimed.error());
    return;
  }

  const int64_t asked = std::exchange(
      plan.start_step,
      std::clamp<int64_t>(release.start_step, steps_.is_between_steps() ? 0 : 1, kMaxStep));
  plan.held = false;
  if ((has_begun ? CheckInTime(plan) : Aim()).ok()) {
    active_->restarts = has_begun;
    report->state = State::kArmed;
    report->start_step = plan.start_step;
    report->steps_captured.reset();
    return;
  }
  report->held = true;
  plan.held = !has_begun;
  plan.start_step = has_begun ? asked : -1;
}

void CaptureTracker::RequestStop(const std::string& id, Outcome stop, Time now) {
  if (!IsActive(id)) return;
  active_->is_cancelled |= stop.state == State::kCancelled;
  if (active_->phase == Phase::kArmed) {
    EndArmed(stop.state == State::kCancelled ? State::kCancelled : State::kFailed, stop.reason);
  } else if (!active_->stop ||
             (active_->stop->state == State::kDone && stop.state != State::kDone)) {
    active_->stop = std::move(stop);
    active_->stop_requested_at = now;
  }
}

void CaptureTracker::RequestStopAtOnce(const std::string& id, Outcome stop, Time now) {
  // A recording whose time is up is whole.
  if (IsActive(id) && !active_->stop) RequestStop(id, std::move(stop), now);
  if (IsActive(id)) active_->stops_at_once = true;
}

CaptureTracker::Wake CaptureTracker::Advance(Time now) {
  Wake wake;
  if (!active_) return wake;
  if (active_->phase == Phase::kArmed) {
    AdvanceArmed(now, wake);
  } else if (active_->phase == Phase::kWriting) {
    AdvanceWriting(now, wake);
  } else if (active_->phase != Phase::kStopping) {
    AdvanceRecording(now, wake);
  } else if (Reached(active_->phase_since + kStoppingPatience, now, wake)) {
    MarkStuck("the call that stops the profiler has not returned, so the profiler is still on");
  }
  return wake;
}

std::optional<Request> CaptureTracker::Claim(bool at_boundary, pthread_t thread, Time now,
                                             bool at_entry) {
  if (!active_ || active_->phase != Phase::kArmed) return std::nullopt;
  const Plan& plan = active_->plan;
  if (plan.held || (now < active_->due_at && !plan.begins_here)) return std::nullopt;
  const int64_t step = steps_.step();
  const int64_t begin = plan.start_step - plan.warmup;
  if (plan.start_step >= 0 && step > begin) {
    EndArmed(State::kFailed, "the process was at step " + std::to_string(step) +
                                 " before it could begin at step " + std::to_string(begin) +
                                 ": its step count jumped (because of set_step or a new step "
                                 "source), or it was compiling; use --start-step -1");
    return std::nullopt;
  }
  const bool reached =
      plan.start_step >= 0 ? step == begin : at_entry || step != active_->step_when_armed;
  if (!plan.begins_here && (at_boundary ? !reached : !StartsBetweenSteps())) return std::nullopt;
  Enter(Phase::kClaimed, now);
  active_->on_main_thread = pthread_equal(thread, main_thread_) != 0;
  steps_.SetTrigger(StepCounter::kEveryStep);
  return plan.AsUnderstood();
}

void CaptureTracker::Apply(const std::string& id, Transition transition,
                           const ipc::Measures& measures, Time now) {
  if (!IsActive(id)) return;
  Report& report = *FindReport(id);
  report.unsent = true;
  switch (transition) {
    case Transition::kProgress:
      break;
    case Transition::kRecording:
      active_->recording_since = now;
      Enter(Phase::kRecording, now);
      [[fallthrough]];
    case Transition::kWarmingUp:
      if (!active_->restarts && !report.stuck) report.state = State::kRunning;
      break;
    case Transition::kDiscarded:
      return Restart();
    case Transition::kStopping:
    case Transition::kWriting:
      Settle(report, State::kFinishing);
      Enter(transition == Transition::kStopping ? Phase::kStopping : Phase::kWriting, now);
      active_->restarts = false;
      steps_.SetTrigger(StepCounter::kNever);
      break;
    case Transition::kParsing:
      report.state = State::kFinishing;
      report.parsing = true;
      return Forget();
  }
  // What an attempt that will be discarded has measured does not describe the capture.
  active_->restarts ? AddWarnings(report, measures.warnings) : Merge(measures, report);
}

void CaptureTracker::Describe(Recording recording) {
  if (active_) active_->plan.recording = std::move(recording);
}

void CaptureTracker::NoteWriting(Time now) {
  if (is_writing()) active_->phase_since = now;
}

void CaptureTracker::End(const std::string& id, const Outcome& outcome,
                         const ipc::Measures& measures) {
  Report* report = FindReport(id);
  if (report == nullptr || IsFinal(*report->state)) return;
  Settle(*report, outcome.state);
  report->error = outcome.reason.substr(0, kMaxValueBytes);
  report->parsing = false;
  report->unsent = true;
  Merge(measures, *report);
  if (IsActive(id)) Forget();
}

std::optional<ipc::Report> CaptureTracker::report(const std::string& id) {
  const ipc::Report* found = FindReport(id);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

bool CaptureTracker::Flush(const std::function<bool(const ipc::Report&)>& send) {
  for (auto report = reports_.begin(); report != reports_.end();) {
    if (report->unsent && !send(*report)) return false;
    report->unsent = false;
    report = report->state == State::kRefused ? reports_.erase(report) : report + 1;
  }
  return true;
}

void CaptureTracker::ResendAll() {
  for (Report& report : reports_) report.unsent = true;
}

CaptureTracker::Report& CaptureTracker::NewReport(const Plan& plan, State state) {
  if (reports_.size() >= kMaxReports) {
    const auto oldest =
        std::ranges::find_if(reports_, [](const Report& report) { return IsFinal(*report.state); });
    if (oldest != reports_.end()) reports_.erase(oldest);
  }
  Report& report = reports_.emplace_back();
  report.capture = plan.id();
  report.state = state;
  report.own = plan.request.own;
  report.rank_count = plan.request.rank_count;
  report.created_unix_ms = plan.request.created_unix_ms;
  report.memo = plan.request.memo;
  return report;
}

CaptureTracker::Report* CaptureTracker::FindReport(const std::string& id) {
  const auto found = std::ranges::find(reports_, id, &Report::capture);
  return found != reports_.end() ? &*found : nullptr;
}

void CaptureTracker::EndArmed(State state, const std::string& reason) {
  FindReport(active_->plan.id())->start_step.reset();
  End(active_->plan.id(), {state, reason});
}

Expected<void> CaptureTracker::Aim() {
  Plan& plan = active_->plan;
  const bool rounds_up = plan.start_step < 0 && plan.start_roundup > 1;
  do {
    active_->step_when_armed = steps_.step();
    if (rounds_up) {
      plan.start_step =
          request::RoundUp(active_->step_when_armed + 1 + plan.warmup, plan.start_roundup);
    }
    steps_.SetTrigger(plan.start_step >= 0                  ? plan.start_step - plan.warmup
                      : active_->due_at > active_->armed_at ? StepCounter::kNever
                                                            : StepCounter::kEveryStep);
  } while (rounds_up && !CheckInTime(plan).ok());
  if (Expected<void> in_time = CheckInTime(plan); !in_time.ok()) {
    steps_.SetTrigger(StepCounter::kNever);
    return in_time;
  }
  Report& report = *FindReport(plan.id());
  if (plan.start_step >= 0) {
    report.start_step = plan.start_step;
  } else if (plan.needs_steps() && plan.start_unix_ms == 0 && !plan.begins_here) {
    report.start_step =
        active_->step_when_armed + (steps_.is_between_steps() ? 0 : 1) + plan.warmup;
  }
  return {};
}

void CaptureTracker::Enter(Phase phase, Time now) {
  active_->phase = phase;
  active_->phase_since = now;
}

void CaptureTracker::Restart() {
  active_->phase = Phase::kArmed;
  active_->restarts = false;
  active_->recording_since.reset();
  steps_.SetTrigger(active_->plan.start_step - active_->plan.warmup);
  if (const std::optional<Outcome> stop = active_->stop) {
    RequestStop(active_->plan.id(), *stop, active_->stop_requested_at);
  }
}

void CaptureTracker::Forget() {
  active_.reset();
  steps_.SetTrigger(StepCounter::kNever);
}

// An interruption of the main thread is of use only if the model runs there.
bool CaptureTracker::StartsBetweenSteps() const {
  const Plan& plan = active_->plan;
  if (StepsOnAnotherThread() && !plan.reaches_any_thread) return false;
  return !plan.needs_steps() ||
         (plan.start_step == plan.warmup && steps_.step() == 0 && !steps_.is_between_steps());
}

void CaptureTracker::AdvanceArmed(Time now, Wake& wake) {
  const Plan& plan = active_->plan;
  const std::string where = std::string("; the process is ") + (steps_.is_idle() ? "idle, " : "") +
                            "at step " + std::to_string(steps_.step());
  if (plan.timeout && Reached(active_->armed_at + *plan.timeout, now, wake)) {
    return EndArmed(State::kFailed, "the capture had not begun by its --timeout of " +
                                        SecondsText(*plan.timeout) + where);
  }
  if (plan.held) {
    if (!Reached(active_->armed_at + kHoldLimit, now, wake)) return;
    return EndArmed(State::kFailed,
                    "the client armed the capture but never started it; run the command again");
  }
  if (!Reached(active_->due_at, now, wake)) return;
  if (plan.start_step < 0) steps_.SetTrigger(StepCounter::kEveryStep);
  const Time quiet_since = std::max(active_->due_at, steps_.last_step());
  if (!plan.timeout && Reached(quiet_since + kStallLimit, now, wake)) {
    return EndArmed(State::kFailed, "the job ran no step for " + SecondsText(kStallLimit) + where +
                                        "; use --timeout to wait longer");
  }
  if (!plan.timeout && !plan.needs_steps() && steps_.is_idle() &&
      Reached(active_->due_at + kClockPatience, now, wake)) {
    return EndArmed(State::kFailed, "the job was idle for " + SecondsText(kClockPatience) +
                                        ", and this profiler can start only on a thread that is "
                                        "busy; use --timeout to wait longer");
  }
  if (!StartsBetweenSteps()) return;
  const bool stepping = steps_.has_stepped();
  if (!plan.timeout && !stepping && !plan.needs_steps() &&
      Reached(active_->due_at + kClockPatience, now, wake)) {
    return EndArmed(State::kFailed, "the job was idle, or its main thread was blocked, for " +
                                        SecondsText(kClockPatience) +
                                        ", so the profiler could not start; if the model runs on "
                                        "another thread, set NPUD_STEP_FN to its step function");
  }
  wake.interrupt_main_thread =
      !stepping || steps_.is_idle() || Reached(active_->due_at + kBoundaryGrace, now, wake);
}

void CaptureTracker::AdvanceRecording(Time now, Wake& wake) {
  const Plan& plan = active_->plan;
  const Time since = active_->phase_since;
  if (plan.timeout && Reached(active_->armed_at + *plan.timeout, now, wake)) {
    RequestStop(plan.id(),
                {State::kPartial, "ended at its --timeout of " + SecondsText(*plan.timeout)}, now);
  } else if (plan.iterations == 0 && !plan.open_ended && active_->phase == Phase::kRecording) {
    if (Reached(since + plan.duration, now, wake)) RequestStop(plan.id(), {State::kDone, ""}, now);
  } else if (Reached(since + plan.max_duration, now, wake)) {
    RequestStop(
        plan.id(),
        {State::kPartial, "ended at its --max-duration of " + SecondsText(plan.max_duration)}, now);
  }
  if (!active_->stop) return;

  const Time asked = active_->stop_requested_at;
  const bool on_time = active_->stop->state == State::kDone;
  if (Reached(asked + (on_time && !steps_.is_idle() ? kClockPatience : kUrgentPatience), now,
              wake)) {
    MarkStuck(
        (on_time ? "the capture time has ended" : active_->stop->reason) +
        (steps_.is_idle()
             ? ", but the job is idle, so its profiler is still on; it stops, and the trace is "
               "written, when the job next has work"
             : ", but the job's thread is blocked, so its profiler is still on; it stops when that "
               "thread next runs"));
  }
  const Time late = asked + (active_->stops_at_once ? Clock::duration() : kBoundaryGrace);
  wake.has_become_late = Reached(late, now, wake) && !std::exchange(active_->is_late, true);
  wake.interrupt_main_thread = (active_->on_main_thread || plan.reaches_any_thread) &&
                               (active_->stops_at_once || !steps_.has_stepped() ||
                                steps_.is_idle() || Reached(asked + kBoundaryGrace, now, wake));
}

// The writer may never return, so the capture ends without it, and the process is free again.
void CaptureTracker::AdvanceWriting(Time now, Wake& wake) {
  const Plan& plan = active_->plan;
  const bool is_urgent = active_->is_cancelled ||
                         (plan.timeout && Reached(active_->armed_at + *plan.timeout, now, wake));
  const Clock::duration patience = is_urgent ? kUrgentWritingPatience : kWritingPatience;
  if (!Reached(active_->phase_since + patience, now, wake)) return;
  End(plan.id(),
      {active_->is_cancelled ? State::kCancelled : State::kFailed,
       "writing the trace made no progress for " + SecondsText(patience) +
           "; check the file system under " + plan.request.output_dir +
           ", where the trace may still appear"},
      {.steps_captured = 0});
}

void CaptureTracker::MarkStuck(const std::string& reason) {
  Report& report = *FindReport(active_->plan.id());
  if (std::exchange(report.stuck, true)) return;
  report.state = State::kFinishing;
  report.error = reason;
  report.unsent = true;
}

}  // namespace npud::shim
