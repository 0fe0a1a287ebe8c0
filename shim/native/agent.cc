#include "shim/native/agent.h"

#include <poll.h>

#include <algorithm>
#include <csignal>
#include <system_error>

#include "ipc/local_socket.h"
#include "shim/native/output_folder.h"

namespace npud::shim {
namespace {

using Lock = std::unique_lock<std::mutex>;

// inotify would avoid this, but takes one of the user's 128 instances, which the job may need.
constexpr std::chrono::milliseconds kReconnectPeriod{500};
constexpr std::chrono::milliseconds kGuardPeriod{100};
constexpr std::chrono::milliseconds kInterruptRest{2};
constexpr size_t kMaxIdBytes = 64;

int64_t NowUnixMs() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
}

int PollTimeoutMs(Time until) {
  if (until == Time::max()) return -1;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(until - Clock::now());
  return static_cast<int>(std::clamp<int64_t>(left.count(), 0, INT32_MAX));
}

// Ids become part of file names.
bool IsPlainId(const std::string& id) {
  constexpr char kAllowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";
  return !id.empty() && id.size() <= kMaxIdBytes &&
         id.find_first_not_of(kAllowed) == std::string::npos;
}

// Signals that are meant for the job must never be delivered to the new thread.
std::thread StartWithoutSignals(std::function<void()> work) {
  struct SignalsBlocked {
    SignalsBlocked() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &previous);
    }
    ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous, nullptr); }
    sigset_t previous{};
  } blocked;
  return std::thread(std::move(work));
}

}  // namespace

Agent::Agent(StepCounter& steps, Options options, ipc::Message facts)
    : steps_(steps),
      options_(std::move(options)),
      instance_(std::to_string(getpid()) + "-" +
                std::to_string(Clock::now().time_since_epoch().count())),
      facts_(std::move(facts)),
      tracker_(steps, options_.main_thread) {
  ipc::OwnedPage owned = ipc::CreateStatusPage();
  int pair[2];
  if (!owned.page ||
      socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot make the shim's descriptors");
  }
  wake_reader_.Reset(UniqueFd(pair[0]));
  wake_writer_.Reset(UniqueFd(pair[1]));
  page_fd_.Reset(std::move(owned.fd));
  page_ = std::move(owned.page);
  const Lock lock(mutex_);
  thread_ = StartWithoutSignals([this] { Run(); });
  steps_.UsePage(page_.get());
}

Agent::~Agent() {
  Close("the shim was shut down");
  thread_.join();
  steps_.UsePage(nullptr);
}

void Agent::SetFacts(ipc::Message facts) {
  const Lock lock(mutex_);
  if (facts == facts_) return;
  facts_ = std::move(facts);
  facts_unsent_ = true;
  if (!Flush()) Wake();
}

ipc::Message Agent::ArmOwn(ipc::Message arm, bool begin_here) {
  Plan plan = Plan::FromArm(arm.Set("own", 1).Set("pid", getpid()));
  plan.open_ended = plan.iterations == 0 && plan.duration.count() == 0;
  plan.begins_here = begin_here;
  plan.warnings = arm.GetAll("warning");
  Lock lock(mutex_);
  const std::string refusal = Arm(std::move(plan), lock);
  Wake();
  if (!refusal.empty()) return ipc::Message("arm").Set("error", refusal);
  if (!begin_here) return {};
  return tracker_.Claim(true, pthread_self(), Clock::now())
      .value()
      .Set("runtime_dir", runtime_dir_);
}

ipc::Message Agent::Report(const std::string& id) {
  const Lock lock(mutex_);
  const ipc::Message* report = tracker_.report(id);
  return report != nullptr ? *report : ipc::Message();
}

std::optional<ipc::Message> Agent::Claim(bool at_boundary) {
  const Lock lock(mutex_);
  const bool was_active = tracker_.plan() != nullptr;
  auto request = tracker_.Claim(at_boundary, pthread_self(), Clock::now());
  if (request) request->Set("runtime_dir", runtime_dir_);
  if (request || (was_active && tracker_.plan() == nullptr)) Wake();
  return request;
}

std::optional<CaptureTracker::Stop> Agent::StopRequest() {
  const Lock lock(mutex_);
  return tracker_.stop_request();
}

void Agent::RequestStop(const std::string& id, CaptureTracker::Stop stop) {
  const Lock lock(mutex_);
  tracker_.RequestStop(id, std::move(stop), Clock::now());
  Wake();
}

void Agent::Update(const std::string& id, const ipc::Message& changes) {
  const Lock lock(mutex_);
  tracker_.Update(id, changes, Clock::now());
  // Mere progress leaves with the next resource check, and costs the step no system call.
  if (!changes.Has("state") && !changes.Has("phase")) return;
  Flush();
  Wake();
}

void Agent::OnInterrupted() {
  const Lock lock(mutex_);
  next_interrupt_ = Clock::now() + kInterruptRest;
  Wake();
}

void Agent::HandOver(const std::string& type, const std::string& id, int socket) {
  const Lock lock(mutex_);
  if (Flush()) Send(ipc::Message(type).Set("capture", id), socket);
}

void Agent::Close(const std::string& reason) {
  const Lock lock(mutex_);
  if (const Plan* plan = tracker_.plan()) {
    ipc::Message changes;
    changes.Set("state", "failed").Set("error", reason);
    tracker_.Update(std::string(plan->id), changes, Clock::now());
  }
  Flush();
  closed_ = true;
  shutdown(socket_.get(), SHUT_RDWR);
  Wake();
}

bool Agent::IsReadingStacks() {
  const Lock lock(mutex_);
  return reading_stacks_;
}

void Agent::AwaitStacks() {
  Lock lock(mutex_);
  stacks_read_.wait_for(lock, std::chrono::seconds(1), [this] { return !reading_stacks_; });
}

void Agent::AfterForkInChild() {
  for (GuardedFd* fd : {&page_fd_, &wake_reader_, &wake_writer_, &socket_}) fd->Reset();
  steps_.UsePage(nullptr);
  steps_.SetTrigger(StepCounter::kNever);
}

void Agent::Run() {
  pthread_setname_np(pthread_self(), "npushim");
  try {
    while (RunOnce()) {
    }
  } catch (const std::exception&) {
    // Out of memory. The job goes on without a daemon.
  }
  const Lock lock(mutex_);
  // Nothing keeps a capture's deadlines from here on.
  if (const Plan* plan = tracker_.plan(); plan != nullptr && !closed_) {
    tracker_.RequestStop(
        std::string(plan->id),
        {"partial", "ended early, because the shim lost its descriptors or its memory"},
        Clock::now());
    if (tracker_.plan() != nullptr) options_.interrupt_main_thread();
  }
  closed_ = true;
  connected_ = false;
  socket_.Reset();
}

bool Agent::RunOnce() {
  if (Clock::now() >= next_connect_) Connect();
  if (Clock::now() >= next_guard_) GuardResources();

  Lock lock(mutex_);
  if (closed_ || wake_reader_.get() < 0) return false;
  const Time now = Clock::now();
  const CaptureTracker::Wake wake = tracker_.Advance(now);
  Time next = wake.next;
  if (wake.interrupt_main_thread) {
    if (now >= next_interrupt_) {
      next_interrupt_ = options_.interrupt_main_thread() ? Time::max() : now + kInterruptRest;
    }
    next = std::min(next, next_interrupt_);
  }
  const bool all_sent = Flush();
  if (connected_ && socket_.get() < 0) connected_ = false;
  if (!connected_) next_connect_ = std::min(next_connect_, now + kReconnectPeriod);
  next = std::min(next, next_connect_);
  if (tracker_.recording() != nullptr) next = std::min(next, next_guard_);
  pollfd watched[] = {{wake_reader_.get(), POLLIN, 0},
                      {connected_ ? socket_.get() : -1,
                       static_cast<int16_t>(all_sent ? POLLIN : POLLIN | POLLOUT), 0}};
  lock.unlock();

  poll(watched, 2, PollTimeoutMs(next));
  if (watched[0].revents != 0) {
    lock.lock();
    char ignored[256];
    if (recv(wake_reader_.get(), ignored, sizeof ignored, MSG_DONTWAIT) == 0) return false;
    lock.unlock();
  }
  if ((watched[1].revents & ~POLLOUT) != 0) ReadOrder();
  return true;
}

void Agent::Connect() {
  next_connect_ = Clock::now() + kReconnectPeriod;
  for (const ipc::RuntimeDir& dir : options_.dirs) {
    Lock lock(mutex_);
    // Made under the lock, so that a fork cannot inherit it unseen.
    socket_.Reset(ipc::NewSocket(SOCK_SEQPACKET));
    const int socket = socket_.get();
    lock.unlock();
    const bool trusted =
        ipc::Connect(socket, dir.path + ipc::kJobsSocket) && ipc::IsTrustedDaemon(socket, dir);

    lock.lock();
    ipc::Message hello("hello");
    hello.Set("instance", instance_).Set("pid", getpid());
    for (const auto& [key, value] : facts_.fields()) hello.Add(key, value);
    connected_ = trusted;
    if (Send(hello, page_fd_.get())) {
      runtime_dir_ = dir.path;
      next_connect_ = Time::max();
      tracker_.ResendAll();
      return;
    }
    connected_ = false;
    socket_.Reset();
  }
}

void Agent::ReadOrder() {
  ipc::Message order;
  Lock lock(mutex_);
  const ipc::Transfer transfer = ipc::Receive(socket_.get(), &order);
  if (transfer == ipc::Transfer::kClosed || transfer == ipc::Transfer::kMalformed) {
    connected_ = false;
    socket_.Reset();
  } else if (order.type() == "cancel") {
    tracker_.RequestStop(order.Get("capture"), {"cancelled", "cancelled"}, Clock::now());
  } else if (order.type() == "stacks") {
    StartReadingStacks();
  } else if (order.type() == "release") {
    const int64_t step = order.GetInt("start_step", -1);
    tracker_.Release(order.Get("capture"), step >= 0 ? std::optional(step) : std::nullopt,
                     order.GetInt("round"));
  } else if (order.type() == "arm" && IsPlainId(order.Get("capture")) &&
             !tracker_.Repeat(order.Get("capture"))) {
    Arm(Plan::FromArm(order), lock);
  }
}

std::string Agent::Arm(Plan plan, Lock& lock) {
  std::string refusal = tracker_.WhyBusy();
  if (refusal.empty()) refusal = CheckAgainstFacts(facts_, plan);
  if (refusal.empty()) refusal = tracker_.WhyTooLate(plan);
  const PathRules rules{facts_.GetInt("ascend_names") != 0, facts_.Get("refused_in_paths")};
  lock.unlock();

  if (refusal.empty()) {
    const OutputFolder folder =
        PrepareOutputFolder(plan.output_dir, rules, plan.arm.GetAll("output_root"));
    plan.output_dir = folder.path;
    if (!folder.warning.empty()) plan.warnings.push_back(folder.warning);
    refusal = !folder.error.empty()
                  ? folder.error
                  : WhyTooLittleRoom(FreeDiskBytes(folder.path),
                                     FreeMemoryBytes(kMemoryToBeginBytes), folder.path);
  }

  lock.lock();
  if (closed_) return "the shim is off";
  const std::string id = plan.id;
  if (refusal.empty()) {
    tracker_.Arm(std::move(plan), Clock::now(), NowUnixMs());
  } else {
    tracker_.Refuse(plan, refusal);
  }
  return tracker_.report(id)->Get("error");
}

void Agent::GuardResources() {
  Lock lock(mutex_);
  const ipc::Message* report = tracker_.recording();
  if (report == nullptr) return;
  const Plan plan = *tracker_.plan();
  const std::string growing_path = report->Get("growing_path");
  lock.unlock();

  next_guard_ = Clock::now() + kGuardPeriod;
  if (!guard_ || guard_->first != plan.id) {
    guard_.emplace(plan.id,
                   ResourceGuard(!growing_path.empty(), plan.storage_limit_bytes, ResidentBytes()));
  }
  const std::string reason =
      guard_->second.Check({FreeDiskBytes(plan.output_dir), FreeMemoryBytes(), ResidentBytes(),
                            TreeBytes(growing_path)});
  if (reason.empty()) return;
  lock.lock();
  tracker_.RequestStop(plan.id, {"partial", reason}, Clock::now());
}

bool Agent::Send(const ipc::Message& message, int attachment) {
  if (!connected_ || closed_) return false;
  // A message that is too large would be as large on every retry, so it counts as sent.
  const ipc::Transfer transfer = ipc::Send(socket_.get(), message, attachment);
  return transfer == ipc::Transfer::kDone || transfer == ipc::Transfer::kMalformed;
}

bool Agent::Flush() {
  if (facts_unsent_ && !Send(facts_)) return false;
  facts_unsent_ = false;
  return tracker_.Flush([this](const ipc::Message& report) { return Send(report); });
}

void Agent::StartReadingStacks() {
  if (closed_ || !options_.read_stacks) return;
  if (!reading_stacks_) {
    try {
      std::thread([this] {
        const ipc::Message stacks = options_.read_stacks();
        const Lock lock(mutex_);
        Send(stacks);
        reading_stacks_ = false;
        stacks_read_.notify_all();
      }).detach();
    } catch (const std::system_error&) {
      Send(ipc::Message("stacks"));
      return;
    }
    reading_stacks_ = true;
  }
  // Lets the daemon tell a GIL that is held from a process that is stopped.
  Send(ipc::Message("stacks").Set("waiting", 1));
}

void Agent::Wake() { send(wake_writer_.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL); }

}  // namespace npud::shim
