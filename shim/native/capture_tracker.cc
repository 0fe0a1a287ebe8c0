#include "shim/native/capture_tracker.h"

#include <algorithm>
#include <utility>

#include "common/request/trace.h"

namespace npud::shim {
namespace {

constexpr size_t kMaxWarnings = 32;
constexpr size_t kMaxWarningBytes = 1000;
constexpr size_t kMaxValueBytes = 4096;
constexpr int64_t kMaxStep = int64_t{1} << 52;
constexpr int64_t kMaxDelayMs = int64_t{1} << 40;

bool IsFinal(const std::string& state) {
  return state != "armed" && state != "running" && state != "finishing";
}

std::string SecondsText(Clock::duration time) {
  const auto ms = std::chrono::duration_cast<std::chrono::milliseconds>(time).count();
  return ms % 1000 == 0 ? std::to_string(ms / 1000) + " s" : std::to_string(ms) + " ms";
}

// Whether `deadline` has come. If not, `wake` is brought forward to it.
bool Reached(Time deadline, Time now, CaptureTracker::Wake& wake) {
  if (now < deadline) wake.next = std::min(wake.next, deadline);
  return now >= deadline;
}

void AddWarning(ipc::Message& report, const std::string& warning) {
  const std::string text = warning.substr(0, kMaxWarningBytes);
  if (!report.Contains("warning", text) && report.GetAll("warning").size() < kMaxWarnings) {
    report.Add("warning", text);
  }
}

}  // namespace

std::string CaptureTracker::WhyBusy() const {
  if (!active_) return "";
  const std::string& id = active_->plan.id;
  if (active_->phase == Phase::kWriting) {
    return "capture " + id + " is still being written; wait for it with 'npuctl wait " + id + "'";
  }
  return "capture " + id + (active_->phase == Phase::kArmed ? " is armed" : " is running") +
         "; wait for it, or end it with 'npuctl cancel " + id + "'";
}

std::string CaptureTracker::WhyTooLate(const Plan& plan) const {
  const int64_t begin = plan.start_step - plan.warmup;
  const int64_t step = steps_.step();
  if (plan.start_step < 0 || step < begin || (step == 0 && begin == 0)) return "";
  return "step " + std::to_string(begin) + (plan.warmup > 0 ? ", where the warm-up begins," : "") +
         " has passed (the process is at step " + std::to_string(step) +
         "); use --start-step -1 for the next step";
}

bool CaptureTracker::Repeat(const std::string& id) {
  Report* report = FindReport(id);
  if (report != nullptr) report->unsent = true;
  return report != nullptr;
}

void CaptureTracker::Refuse(const Plan& plan, const std::string& reason) {
  NewReport(plan).Set("state", "refused").Set("error", reason.substr(0, kMaxValueBytes));
}

void CaptureTracker::Arm(Plan plan, Time now, int64_t now_unix_ms) {
  if (active_) return Refuse(plan, WhyBusy());
  if (plan.start_step == 0) {
    plan.warnings.emplace_back(
        "step 0 has no step before it to begin from, so the trace begins "
        "at the request, before or inside that step");
  }
  ipc::Message& report = NewReport(plan).Set("state", "armed");
  for (const std::string& warning : plan.warnings) AddWarning(report, warning);
  const std::chrono::milliseconds delay(
      std::clamp<int64_t>(plan.start_unix_ms - now_unix_ms, 0, kMaxDelayMs));
  active_ = Active{.plan = std::move(plan), .armed_at = now, .due_at = now + delay};

  if (active_->plan.held) {
    report.Set("held", 1);
  } else if (const std::string reason = Aim(); !reason.empty()) {
    EndArmed("refused", reason);
  }
}

void CaptureTracker::Release(const std::string& id, std::optional<int64_t> start_step,
                             int64_t round) {
  Report* report = FindReport(id);
  if (report == nullptr) return;
  report->unsent = true;
  report->message.Set("round", round).Erase("held");
  if (!active_ || active_->plan.id != id || active_->phase > Phase::kRecording) return;
  Plan& plan = active_->plan;
  const bool has_begun = active_->phase != Phase::kArmed;
  if (!start_step) {
    if (has_begun || !std::exchange(plan.held, false)) return;
    if (const std::string reason = Aim(); !reason.empty()) EndArmed("refused", reason);
    return;
  }

  const int64_t asked =
      std::exchange(plan.start_step, std::clamp<int64_t>(*start_step, 1, kMaxStep));
  plan.held = false;
  if (has_begun ? WhyTooLate(plan).empty() : Aim().empty()) {
    active_->restarts = has_begun;
    report->message.Set("state", "armed")
        .Set("start_step", plan.start_step)
        .Erase("steps_captured");
    return;
  }
  report->message.Set("held", 1);
  plan.held = !has_begun;
  plan.start_step = has_begun ? asked : -1;
}

std::optional<CaptureTracker::Stop> CaptureTracker::stop_request() const {
  if (!active_) return std::nullopt;
  return active_->restarts && !active_->stop ? Stop{"restart", ""} : active_->stop;
}

void CaptureTracker::RequestStop(const std::string& id, Stop stop, Time now) {
  if (!active_ || active_->plan.id != id) return;
  if (active_->phase == Phase::kArmed) {
    EndArmed(stop.state == "cancelled" ? "cancelled" : "failed", stop.reason);
  } else if (!active_->stop || (active_->stop->state == "done" && stop.state != "done")) {
    active_->stop = std::move(stop);
    active_->stop_requested_at = now;
  }
}

CaptureTracker::Wake CaptureTracker::Advance(Time now) {
  Wake wake;
  if (!active_ || active_->phase == Phase::kWriting) return wake;
  if (active_->phase == Phase::kArmed) {
    AdvanceArmed(now, wake);
  } else if (active_->phase != Phase::kStopping) {
    AdvanceRecording(now, wake);
  } else if (Reached(active_->phase_since + kStoppingPatience, now, wake)) {
    MarkStuck("the profiler's stop has not returned, so the profiler is still on");
  }
  return wake;
}

std::optional<ipc::Message> CaptureTracker::Claim(bool at_boundary, pthread_t thread, Time now) {
  if (!active_ || active_->phase != Phase::kArmed) return std::nullopt;
  const Plan& plan = active_->plan;
  if (plan.held || (now < active_->due_at && !plan.begins_here)) return std::nullopt;
  const int64_t step = steps_.step();
  const int64_t begin = plan.start_step - plan.warmup;
  if (plan.start_step >= 0 && step > begin) {
    EndArmed("failed", "the process was at step " + std::to_string(step) +
                           " before it could begin at step " + std::to_string(begin) +
                           ": its count jumped (by set_step, or to another step source), or it was "
                           "compiling; use --start-step -1");
    return std::nullopt;
  }
  const bool reached = plan.start_step >= 0 ? step == begin : step != active_->step_when_armed;
  if (!plan.begins_here && (at_boundary ? !reached : !StartsBetweenSteps())) return std::nullopt;
  active_->phase = Phase::kClaimed;
  active_->phase_since = now;
  active_->on_main_thread = pthread_equal(thread, main_thread_) != 0;
  steps_.SetTrigger(StepCounter::kEveryStep);
  return plan.AsRequest();
}

void CaptureTracker::Update(const std::string& id, const ipc::Message& changes, Time now) {
  Report* report = FindReport(id);
  if (report == nullptr || IsFinal(report->message.Get("state"))) return;
  ipc::Message& message = report->message;
  const std::string phase = changes.Get("phase");
  const bool ends = changes.Has("state") && IsFinal(changes.Get("state"));
  const bool is_active = active_ && active_->plan.id == id;
  if (is_active && phase == "discarded") return Restart();
  if (phase == "stopping" || phase == "writing" || ends) {
    if (is_active) active_->restarts = false;
    message.Erase("held");
    message.Erase("stuck");
    message.Erase("error");
  }
  for (const auto& [key, value] : changes.fields()) {
    if (key == "warning") {
      AddWarning(message, value);
    } else if ((is_active && active_->restarts) ||
               (key == "state" && value == "running" && message.Has("stuck"))) {
      continue;
    } else if (value.empty()) {
      message.Erase(key);
    } else {
      message.Set(key, value.substr(0, kMaxValueBytes));
    }
  }
  report->unsent = true;
  if (!is_active) return;
  if (IsFinal(message.Get("state")) || message.GetInt("parsing") != 0) return Forget();
  if (phase.empty()) return;
  active_->phase = phase == "recording"  ? Phase::kRecording
                   : phase == "stopping" ? Phase::kStopping
                                         : Phase::kWriting;
  active_->phase_since = now;
  if (active_->phase != Phase::kRecording) steps_.SetTrigger(StepCounter::kNever);
}

const ipc::Message* CaptureTracker::recording() {
  if (!active_ || active_->phase != Phase::kRecording) return nullptr;
  return &FindReport(active_->plan.id)->message;
}

const ipc::Message* CaptureTracker::report(const std::string& id) {
  const Report* found = FindReport(id);
  return found != nullptr ? &found->message : nullptr;
}

bool CaptureTracker::Flush(const std::function<bool(const ipc::Message&)>& send) {
  for (auto report = reports_.begin(); report != reports_.end();) {
    if (report->unsent && !send(report->message)) return false;
    report->unsent = false;
    report = report->message.Get("state") == "refused" ? reports_.erase(report) : report + 1;
  }
  return true;
}

void CaptureTracker::ResendAll() {
  for (Report& report : reports_) report.unsent = true;
}

ipc::Message& CaptureTracker::NewReport(const Plan& plan) {
  if (reports_.size() >= kMaxReports) {
    const auto oldest = std::find_if(reports_.begin(), reports_.end(), [](const Report& report) {
      return IsFinal(report.message.Get("state"));
    });
    if (oldest != reports_.end()) reports_.erase(oldest);
  }
  ipc::Message& report = reports_.emplace_back(Report{ipc::Message("report")}).message;
  for (const char* key : {"own", "rank_count", "created_unix_ms"}) {
    if (plan.arm.Has(key)) report.Set(key, plan.arm.GetInt(key));
  }
  return report.Set("capture", plan.id);
}

CaptureTracker::Report* CaptureTracker::FindReport(const std::string& id) {
  for (Report& report : reports_) {
    if (report.message.Contains("capture", id)) return &report;
  }
  return nullptr;
}

void CaptureTracker::EndArmed(const std::string& state, const std::string& reason) {
  ipc::Message changes;
  changes.Set("state", state).Set("error", reason).Set("start_step", "");
  Update(std::string(active_->plan.id), changes, active_->armed_at);
}

std::string CaptureTracker::Aim() {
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
  } while (rounds_up && !WhyTooLate(plan).empty());
  if (std::string reason = WhyTooLate(plan); !reason.empty()) {
    steps_.SetTrigger(StepCounter::kNever);
    return reason;
  }
  ipc::Message& report = FindReport(plan.id)->message;
  if (plan.start_step >= 0) {
    report.Set("start_step", plan.start_step);
  } else if (plan.needs_steps() && plan.start_unix_ms == 0 && !plan.begins_here) {
    report.Set("start_step", active_->step_when_armed + 1 + plan.warmup);
  }
  return "";
}

void CaptureTracker::Restart() {
  active_->phase = Phase::kArmed;
  active_->restarts = false;
  steps_.SetTrigger(active_->plan.start_step - active_->plan.warmup);
  if (const std::optional<Stop> stop = active_->stop) {
    RequestStop(std::string(active_->plan.id), *stop, active_->stop_requested_at);
  }
}

void CaptureTracker::Forget() {
  active_.reset();
  steps_.SetTrigger(StepCounter::kNever);
}

// Only the main thread can be interrupted, which is of use only if the model runs there.
bool CaptureTracker::StartsBetweenSteps() const {
  const Plan& plan = active_->plan;
  if (steps_.has_stepped() && !steps_.SteppedLastOn(main_thread_)) return false;
  return !plan.needs_steps() || (plan.start_step == plan.warmup && steps_.step() == 0);
}

void CaptureTracker::AdvanceArmed(Time now, Wake& wake) {
  const Plan& plan = active_->plan;
  const std::string where = "; the process is at step " + std::to_string(steps_.step());
  if (plan.timeout && Reached(active_->armed_at + *plan.timeout, now, wake)) {
    return EndArmed("failed", "the capture had not begun by its --timeout of " +
                                  SecondsText(*plan.timeout) + where);
  }
  if (plan.held) {
    if (!Reached(active_->armed_at + kHoldLimit, now, wake)) return;
    return EndArmed("failed", "the client that armed it never let it start; ask again");
  }
  if (!Reached(active_->due_at, now, wake)) return;
  if (plan.start_step < 0) steps_.SetTrigger(StepCounter::kEveryStep);
  const Time quiet_since = std::max(active_->due_at, steps_.last_step());
  if (!plan.timeout && Reached(quiet_since + kStallLimit, now, wake)) {
    return EndArmed("failed", "no step came for " + SecondsText(kStallLimit) + where +
                                  "; --timeout sets a longer wait");
  }
  if (!StartsBetweenSteps()) return;
  const bool stepping = steps_.has_stepped();
  if (!plan.timeout && !stepping && !plan.needs_steps() &&
      Reached(active_->due_at + kClockPatience, now, wake)) {
    return EndArmed("failed", "the main thread was blocked for " + SecondsText(kClockPatience) +
                                  ", so the profiler could not start; if the model runs on "
                                  "another thread, name its step with NPUD_STEP_FN");
  }
  wake.interrupt_main_thread = !stepping || Reached(active_->due_at + kBoundaryGrace, now, wake);
}

void CaptureTracker::AdvanceRecording(Time now, Wake& wake) {
  const Plan& plan = active_->plan;
  const Time since = active_->phase_since;
  if (plan.timeout && Reached(active_->armed_at + *plan.timeout, now, wake)) {
    RequestStop(plan.id, {"partial", "ended at its --timeout of " + SecondsText(*plan.timeout)},
                now);
  } else if (plan.iterations == 0 && !plan.open_ended && active_->phase == Phase::kRecording) {
    if (Reached(since + plan.duration, now, wake)) RequestStop(plan.id, {"done", ""}, now);
  } else if (Reached(since + plan.max_duration, now, wake)) {
    RequestStop(plan.id,
                {"partial", "ended at its --max-duration of " + SecondsText(plan.max_duration)},
                now);
  }
  if (!active_->stop) return;

  const Time asked = active_->stop_requested_at;
  const bool on_time = active_->stop->state == "done";
  if (Reached(asked + (on_time ? kClockPatience : kUrgentPatience), now, wake)) {
    MarkStuck((on_time ? "the time is up" : active_->stop->reason) +
              ", but the job's thread is blocked, so its profiler is still on; it stops when that "
              "thread next runs");
  }
  wake.interrupt_main_thread =
      active_->on_main_thread &&
      (!steps_.has_stepped() || Reached(asked + kBoundaryGrace, now, wake));
}

void CaptureTracker::MarkStuck(const std::string& reason) {
  Report& report = *FindReport(active_->plan.id);
  if (report.message.Has("stuck")) return;
  report.message.Set("state", "finishing").Set("stuck", 1).Set("error", reason);
  report.unsent = true;
}

}  // namespace npud::shim
