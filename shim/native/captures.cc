#include "shim/native/captures.h"

#include "common/request/trace.h"

namespace npud::shim {
namespace {

constexpr std::chrono::milliseconds kFolderPeriod{10};
constexpr std::chrono::milliseconds kStoppingPeriod{20};
constexpr std::chrono::milliseconds kWriterPeriod{500};
constexpr std::chrono::milliseconds kInterruptRest{2};

int64_t NowUnixMs() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
}

Outcome Cancelled() { return {ipc::State::kCancelled, "cancelled"}; }

}  // namespace

Expected<std::optional<Request>> Captures::ArmOwn(Request request, bool begin_here) {
  request.own = true;
  request.pid = getpid();
  Plan plan = Plan::For(std::move(request));
  plan.begins_here = begin_here;
  Lock lock = connection_.Acquire();
  Expected<FolderCheck> check = BeginArming(plan);
  lock.unlock();
  const Expected<OutputFolder> folder = check.ok() ? check->Take() : check.problem();
  lock.lock();
  const Expected<void> armed = Arm(std::move(plan), folder);
  connection_.Wake();
  if (!armed.ok()) return armed.problem();
  return begin_here ? ClaimLocked(true) : std::nullopt;
}

std::optional<Request> Captures::Claim(bool at_boundary, bool at_entry) {
  const Lock lock = connection_.Acquire();
  return ClaimLocked(at_boundary, at_entry);
}

std::optional<Request> Captures::ClaimLocked(bool at_boundary, bool at_entry) {
  const bool was_active = tracker_.plan() != nullptr;
  auto request = tracker_.Claim(at_boundary, pthread_self(), Clock::now(), at_entry);
  if (request) request->runtime_dir = connection_.runtime_dir();
  if (request) estimate_ = {};
  if (request || (was_active && tracker_.plan() == nullptr)) connection_.Wake();
  return request;
}

Captures::Estimate Captures::estimate() {
  const Lock lock = connection_.Acquire();
  return estimate_;
}

void Captures::WatchWriter(clockid_t clock) {
  const Lock lock = connection_.Acquire();
  writer_clock_ = clock;
}

void Captures::OnInterrupted() {
  const Lock lock = connection_.Acquire();
  next_interrupt_ = Clock::now() + kInterruptRest;
  connection_.Wake();
}

void Captures::HandOver(const ipc::Message& handover, int socket) {
  const Lock lock = connection_.Acquire();
  if (connection_.DaemonOffers(ipc::Capability::kFiles) && connection_.Flush()) {
    connection_.Send(handover, socket);
  }
}

void Captures::Fail(const std::string& reason) {
  if (const Plan* plan = tracker_.plan()) tracker_.End(plan->id(), {ipc::State::kFailed, reason});
}

void Captures::OnMessage(const ipc::Message& message, Lock& lock) {
  const auto is_pending = [&](const std::string& id) {
    return pending_ && pending_->plan.id() == id;
  };
  if (const auto cancel = ipc::As<ipc::Cancel>(message)) {
    if (is_pending(cancel->capture)) pending_->is_cancelled = true;
    tracker_.RequestStop(cancel->capture, Cancelled(), Clock::now());
  } else if (const auto finish = ipc::As<ipc::Finish>(message)) {
    if (is_pending(finish->capture)) pending_->is_cancelled = true;
    tracker_.RequestStop(
        finish->capture,
        {ipc::State::kDone,
         tracker_.has_begun()
             ? ""
             : "the process had no work during the capture, so its profiler could not start"},
        Clock::now());
  } else if (const auto release = ipc::As<ipc::Release>(message)) {
    if (is_pending(release->capture)) pending_->release = release;
    tracker_.Release(*release);
  } else if (auto arm = ipc::As<ipc::Arm>(message)) {
    const std::string& id = arm->capture;
    if (request::CheckId(id).ok() && !is_pending(id) && !tracker_.Repeat(id)) {
      OnArm(Plan::For({*std::move(arm)}), lock);
    }
  }
}

// The report carries a refusal back.
void Captures::OnArm(Plan plan, Lock& lock) {
  Expected<FolderCheck> check =
      pending_
          ? Problem{"capture " + pending_->plan.id() + " is being armed; try again in a moment"}
          : BeginArming(plan);
  if (!check.ok()) return void(tracker_.Refuse(plan, check.problem()));
  pending_.emplace(Pending{std::move(plan), std::move(*check)});
  lock.unlock();
  pending_->folder.IsOver(kFolderPeriod);  // A file system that is well answers at once.
  lock.lock();
}

void Captures::FinishArming() {
  Pending pending = *std::exchange(pending_, std::nullopt);
  const std::string id = pending.plan.id();
  std::ignore = Arm(std::move(pending.plan), pending.folder.Take());
  if (pending.release) tracker_.Release(*pending.release);
  if (pending.is_cancelled) tracker_.RequestStop(id, Cancelled(), Clock::now());
}

void Captures::OnMessageWhileOff(const ipc::Message& message) {
  if (auto arm = ipc::As<ipc::Arm>(message); arm && !tracker_.Repeat(arm->capture)) {
    tracker_.Refuse({{*std::move(arm)}},
                    {"capturing has turned itself off (the job's log says why); restart the job"});
  }
}

Time Captures::OnWake(Lock& lock) {
  if (pending_ && pending_->folder.IsOver({})) FinishArming();
  const Time next_guard = Guard(lock);
  const Time now = Clock::now();
  const ipc::Facts& facts = connection_.facts();
  if (!Offers(facts.capabilities, ipc::Capability::kCapture)) Fail(facts.obstacle);
  if (const Plan* plan = tracker_.plan(); plan != nullptr && plan->needs_steps() &&
                                          !Offers(facts.capabilities, ipc::Capability::kSteps)) {
    tracker_.RequestStop(plan->id(), {ipc::State::kPartial, kNoStepsCounted}, now);
  }
  const CaptureTracker::Wake wake = tracker_.Advance(now);
  Time next = wake.next;
  if (wake.has_become_late) silence_();
  if (wake.interrupt_main_thread) {
    if (now >= next_interrupt_) next_interrupt_ = Interrupt() ? Time::max() : now + kInterruptRest;
    next = std::min(next, next_interrupt_);
  }
  return std::min({next, next_guard, pending_ ? now + kFolderPeriod : Time::max()});
}

bool Captures::Interrupt() {
  const Plan& plan = *tracker_.plan();
  return interrupt_(plan.request.all_threads  ? Route::kNewThread
                    : plan.reaches_any_thread ? Route::kMainThreadAndEventLoop
                                              : Route::kMainThread);
}

bool Captures::Flush() {
  return tracker_.Flush(
      [this](const ipc::Report& report) { return connection_.Send(ToMessage(report)); });
}

// Nothing keeps a capture's deadlines from here on.
void Captures::OnAbandoned() {
  guard_.reset();
  if (tracker_.plan() == nullptr || connection_.is_closed()) return;
  tracker_.RequestStop(
      tracker_.plan()->id(),
      {ipc::State::kPartial,
       "ended early, because the shim lost its file descriptors or ran out of memory"},
      Clock::now());
  if (tracker_.plan() != nullptr) Interrupt();
}

Expected<FolderCheck> Captures::BeginArming(Plan& plan) {
  const ipc::Facts& facts = connection_.facts();
  Expected<void> ready = tracker_.CheckFree();
  if (ready.ok()) ready = CheckAgainstFacts(facts, plan);
  if (ready.ok()) ready = tracker_.CheckInTime(plan);
  if (ready.ok() && !Offers(facts.capabilities, ipc::Capability::kSteps) &&
      tracker_.StepsOnAnotherThread()) {
    ready = Problem{std::string(kNoStepsCounted) +
                    ", so it cannot start a profiler on the model's thread; restart the job"};
  }
  if (!ready.ok()) return ready.problem();
  AdaptToProcess(facts, tracker_.StepsOnAnotherThread(), plan);
  return FolderCheck(plan.request.output_dir,
                     {facts.ascend_names.value_or(false), facts.refused_in_paths},
                     plan.request.output_roots);
}

Expected<void> Captures::Arm(Plan plan, const Expected<OutputFolder>& folder) {
  if (connection_.is_closed()) return Problem{"the shim is off"};
  if (!folder.ok()) return tracker_.Refuse(plan, folder.problem());
  plan.request.output_dir = folder->path;
  plan.request.runtime_dir = connection_.runtime_dir();
  if (folder->warning) plan.request.warnings.push_back(*folder->warning);
  next_interrupt_ = {};  // An earlier capture's may never have come.
  return tracker_.Arm(std::move(plan), Clock::now(), NowUnixMs());
}

// Returns when to call it again. The guard and its claims last until the data is written.
Time Captures::Guard(Lock& lock) {
  if (std::exchange(guarded_recording_, tracker_.recording_since()) != guarded_recording_) {
    guard_.reset();
    next_guard_ = {};
  }
  if (guard_ && (tracker_.is_stopping() || tracker_.is_writing()))
    guard_->Settle(tracker_.is_writing());
  if (tracker_.is_stopping()) return Clock::now() + kStoppingPeriod;
  if (tracker_.is_writing()) {
    timespec used{};
    if (writer_clock_) clock_gettime(*writer_clock_, &used);
    const int64_t used_ns = used.tv_sec * 1'000'000'000 + used.tv_nsec;
    if (std::exchange(writer_ns_, used_ns) != used_ns) tracker_.NoteWriting(Clock::now());
    return Clock::now() + kWriterPeriod;
  }
  if (!tracker_.is_recording()) return Time::max();
  if (Clock::now() < next_guard_) return next_guard_;

  const Plan plan = *tracker_.plan();
  lock.unlock();
  if (!guard_) guard_.emplace(plan);
  const Expected<std::chrono::milliseconds> rest = guard_->Check();
  lock.lock();
  next_guard_ = Clock::now() + (rest.ok() ? *rest : Budget::kLongestRest);
  // A profiler that has begun to stop has taken its counters apart.
  if (!tracker_.is_recording() || tracker_.recording_since() != guarded_recording_)
    return next_guard_;
  const StopCost& cost = guard_->cost();
  estimate_ = {cost.stop_s,
               cost.write_s,
               cost.memory_bytes,
               cost.disk_bytes,
               guard_->budget().fits_disk(),
               guard_->budget().fits_memory(),
               guard_->budget().fits_pause()};
  if (!rest.ok()) {
    tracker_.RequestStopAtOnce(plan.id(), {ipc::State::kPartial, rest.error()}, Clock::now());
  }
  return next_guard_;
}

}  // namespace npud::shim
