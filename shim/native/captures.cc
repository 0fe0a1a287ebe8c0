#include "shim/native/captures.h"

#include "common/request/trace.h"
#include "shim/native/output_folder.h"

namespace npud::shim {
namespace {

constexpr std::chrono::milliseconds kGuardPeriod{100};
constexpr std::chrono::milliseconds kInterruptRest{2};

int64_t NowUnixMs() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
}

Expected<void> PrepareOutput(Plan& plan, const PathRules& rules) {
  Request& request = plan.request;
  const auto folder = PrepareOutputFolder(request.output_dir, rules, request.output_roots);
  if (!folder.ok()) return folder.problem();
  request.output_dir = folder->path;
  if (folder->warning) request.warnings.push_back(*folder->warning);
  return CheckRoom(FreeDiskBytes(folder->path), FreeMemoryBytes(kMemoryToBeginBytes), folder->path);
}

}  // namespace

Expected<std::optional<Request>> Captures::ArmOwn(Request request, bool begin_here) {
  request.own = true;
  request.pid = getpid();
  Plan plan = Plan::For(std::move(request));
  plan.begins_here = begin_here;
  Lock lock = connection_.Acquire();
  const Expected<void> armed = Arm(std::move(plan), lock);
  connection_.Wake();
  if (!armed.ok()) return armed.problem();
  return begin_here ? ClaimLocked(true) : std::nullopt;
}

std::optional<Request> Captures::Claim(bool at_boundary) {
  const Lock lock = connection_.Acquire();
  return ClaimLocked(at_boundary);
}

std::optional<Request> Captures::ClaimLocked(bool at_boundary) {
  const bool was_active = tracker_.plan() != nullptr;
  auto request = tracker_.Claim(at_boundary, pthread_self(), Clock::now());
  if (request) request->runtime_dir = connection_.runtime_dir();
  if (request || (was_active && tracker_.plan() == nullptr)) connection_.Wake();
  return request;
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
  if (const auto cancel = ipc::As<ipc::Cancel>(message)) {
    tracker_.RequestStop(cancel->capture, {ipc::State::kCancelled, "cancelled"}, Clock::now());
  } else if (const auto release = ipc::As<ipc::Release>(message)) {
    tracker_.Release(*release);
  } else if (auto arm = ipc::As<ipc::Arm>(message)) {
    // The report carries a refusal back.
    if (request::CheckId(arm->capture).ok() && !tracker_.Repeat(arm->capture)) {
      std::ignore = Arm(Plan::For({*std::move(arm)}), lock);
    }
  }
}

void Captures::OnMessageWhileOff(const ipc::Message& message) {
  if (auto arm = ipc::As<ipc::Arm>(message); arm && !tracker_.Repeat(arm->capture)) {
    tracker_.Refuse({{*std::move(arm)}},
                    {"capturing has turned itself off (the job's log says why); restart the job"});
  }
}

Time Captures::OnWake(Lock& lock) {
  if (tracker_.is_recording() && Clock::now() >= next_guard_) GuardResources(lock);
  const Time now = Clock::now();
  const ipc::Facts& facts = connection_.facts();
  if (!Offers(facts.capabilities, ipc::Capability::kCapture)) Fail(facts.obstacle);
  if (const Plan* plan = tracker_.plan(); plan != nullptr && plan->needs_steps() &&
                                          !Offers(facts.capabilities, ipc::Capability::kSteps)) {
    tracker_.RequestStop(plan->id(), {ipc::State::kPartial, kNoStepsCounted}, now);
  }
  auto [interrupt, next] = tracker_.Advance(now);
  if (interrupt) {
    if (now >= next_interrupt_) next_interrupt_ = interrupt_() ? Time::max() : now + kInterruptRest;
    next = std::min(next, next_interrupt_);
  }
  return tracker_.is_recording() ? std::min(next, next_guard_) : next;
}

bool Captures::Flush() {
  return tracker_.Flush(
      [this](const ipc::Report& report) { return connection_.Send(ToMessage(report)); });
}

// Nothing keeps a capture's deadlines from here on.
void Captures::OnAbandoned() {
  if (tracker_.plan() == nullptr || connection_.is_closed()) return;
  tracker_.RequestStop(
      tracker_.plan()->id(),
      {ipc::State::kPartial, "ended early, because the shim lost its descriptors or its memory"},
      Clock::now());
  if (tracker_.plan() != nullptr) interrupt_();
}

Expected<void> Captures::Arm(Plan plan, Lock& lock) {
  const ipc::Facts& facts = connection_.facts();
  Expected<void> ready = tracker_.CheckFree();
  if (ready.ok()) ready = CheckAgainstFacts(facts, plan);
  if (ready.ok()) ready = tracker_.CheckInTime(plan);
  if (ready.ok() && !Offers(facts.capabilities, ipc::Capability::kSteps) &&
      tracker_.StepsOnAnotherThread()) {
    ready = Problem{std::string(kNoStepsCounted) +
                    ", so it cannot start a profiler on the model's thread; restart the job"};
  }
  const PathRules rules{facts.ascend_names.value_or(false), facts.refused_in_paths};
  lock.unlock();
  if (ready.ok()) ready = PrepareOutput(plan, rules);
  lock.lock();

  if (connection_.is_closed()) return Problem{"the shim is off"};
  if (!ready.ok()) return tracker_.Refuse(plan, ready.problem());
  return tracker_.Arm(std::move(plan), Clock::now(), NowUnixMs());
}

void Captures::GuardResources(Lock& lock) {
  const Plan plan = *tracker_.plan();
  lock.unlock();
  next_guard_ = Clock::now() + kGuardPeriod;
  if (!guard_ || guard_->first != plan.id()) {
    guard_.emplace(plan.id(), ResourceGuard(!plan.growing_path.empty(), plan.storage_limit_bytes,
                                            ResidentBytes()));
  }
  const Expected<void> room =
      guard_->second.Check({FreeDiskBytes(plan.request.output_dir), FreeMemoryBytes(),
                            ResidentBytes(), TreeBytes(plan.growing_path)});
  lock.lock();
  if (!room.ok())
    tracker_.RequestStop(plan.id(), {ipc::State::kPartial, room.error()}, Clock::now());
}

}  // namespace npud::shim
