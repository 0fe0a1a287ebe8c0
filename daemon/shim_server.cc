#include "daemon/shim_server.h"

#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <set>

#include "daemon/linux_host.h"
#include "ipc/local_socket.h"
#include "ipc/status_page.h"
#include "proto/capture_state.h"
#include "proto/option_text.h"
#include "proto/status.h"
#include "proto/validate.h"

namespace npud {
namespace {

constexpr size_t kMaxNameBytes = 256;
constexpr size_t kMaxTextBytes = 4096;
constexpr int kMaxWarnings = 64;
constexpr size_t kMaxHandovers = 2048;
constexpr uint64_t kStepsForPace = 15;
// A shim remembers fewer captures than this, so more were never asked of it.
constexpr size_t kMaxUnaskedCaptures = 32;

std::string Text(const ipc::Message& message, const char* key, size_t most = kMaxNameBytes) {
  return ValidUtf8(message.Get(key).substr(0, most));
}

std::optional<int64_t> Count(const ipc::Message& message, const char* key) {
  const int64_t value = message.GetInt(key, -1);
  return value >= 0 && value < (int64_t{1} << 60) ? std::optional(value) : std::nullopt;
}

// Jobs in two containers can both meet at 127.0.0.1:29500.
std::string NetworkSuffix(const ipc::Message& facts) {
  struct stat own {};
  const auto theirs = Count(facts, "loopback_namespace");
  if (!theirs || (stat("/proc/self/ns/net", &own) == 0 && std::cmp_equal(own.st_ino, *theirs))) {
    return "";
  }
  return "/net" + std::to_string(*theirs);
}

ProcessFacts ToFacts(const ipc::Message& message) {
  return {.default_target = message.GetInt("target") != 0,
          .rank = Count(message, "rank"),
          .world_size = Count(message, "world_size"),
          .backend = Text(message, "backend"),
          .step_source = Text(message, "step_source"),
          .command = Text(message, "command"),
          .scheduler_job = Text(message, "scheduler_job"),
          .rendezvous = Text(message, "rendezvous") + NetworkSuffix(message),
          .device = Text(message, "device")};
}

std::optional<v1::RankResult> ToResult(const ipc::Message& message) {
  const auto state = ParseState(message.Get("state"));
  if (!state) return std::nullopt;
  v1::RankResult result;
  result.set_state(*state);
  if (const auto step = Count(message, "start_step")) result.set_start_step(*step);
  if (const auto steps = Count(message, "steps_captured")) result.set_steps_captured(*steps);
  if (const auto size = Count(message, "size_bytes")) result.set_size_bytes(*size);
  if (const auto us = Count(message, "pause_us"))
    result.set_pause_ms(static_cast<double>(*us) / 1e3);
  if (message.Has("path")) result.set_path(Text(message, "path", kMaxTextBytes));
  if (message.Has("error")) result.set_error(Text(message, "error", kMaxTextBytes));
  if (!IsFinal(*state)) {
    result.set_stuck(message.GetInt("stuck") != 0);
    result.set_held(message.GetInt("held") != 0);
    result.set_parsing(message.GetInt("parsing") != 0);
  }
  for (const std::string& warning : message.GetAll("warning")) {
    if (result.warnings_size() < kMaxWarnings) result.add_warnings(ValidUtf8(warning));
  }
  return result;
}

void ReadStacks(const ipc::Message& message, JobLink::Stacks& stacks) {
  stacks.heard = std::chrono::steady_clock::now();
  if (message.Has("waiting")) return;
  stacks.taken = stacks.heard;
  stacks.threads.clear();
  for (const auto& [key, text] : message.fields()) {
    if (key == "thread") stacks.threads.emplace_back().set_name(ValidUtf8(text));
    if (key == "frame" && !stacks.threads.empty())
      stacks.threads.back().add_frames(ValidUtf8(text));
  }
}

bool IsPacketSocket(int fd) {
  int type = 0;
  socklen_t size = sizeof type;
  return getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_SEQPACKET;
}

}  // namespace

struct ShimServer::Handover {
  ProcessIdentity owner;
  std::string capture_id;
  bool is_parser = false;
  UniqueFd socket;
  EventLoop::Handle watch;
  HeldFiles::Files files;
};

class ShimServer::Connection : public JobLink {
 public:
  Connection(ShimServer& server, UniqueFd socket) : server_(server), socket_(std::move(socket)) {
    watch_ = server_.loop_.WatchReadable(socket_.get(), [this] {
      if (!ReadOne()) server_.connections_.erase(socket_.get());
    });
  }

  ~Connection() override {
    if (process_ == 0) return;
    spdlog::debug("pid {} left", identity_.pid);
    server_.core_.RemoveProcess(process_);
  }

  bool Arm(const ArmOrder& order) override {
    ipc::Message message("arm");
    message.Set("capture", order.capture_id).Set("pid", order.pid);
    message.Set("rank_count", order.rank_count);
    if (order.hold) message.Set("hold", 1);
    const auto options = ToOptionSet(*order.options, request::TraceTable());
    if (!options.ok()) return false;
    for (const auto& [name, text] : request::ForJob(*options)) {
      message.Add(std::string(ipc::kOptionPrefix) + name, text);
    }
    ++captures_asked_;
    return ipc::Send(socket_.get(), message) == ipc::Transfer::kDone;
  }

  void Cancel(const std::string& capture_id) override {
    ipc::Send(socket_.get(), ipc::Message("cancel").Set("capture", capture_id));
  }

  void Release(const std::string& capture_id, std::optional<int64_t> step, int round) override {
    ipc::Message message("release");
    message.Set("capture", capture_id).Set("start_step", step.value_or(-1)).Set("round", round);
    ipc::Send(socket_.get(), message);
  }

  Progress ReadProgress() const override {
    Progress progress{.step = std::clamp<int64_t>(page_->step, 0, int64_t{1} << 60)};
    if (const int64_t ns = page_->last_step_ns; ns > 0) {
      progress.last_step = Time(std::chrono::nanoseconds(ns));
    }
    if (std::vector<double> times = ipc::StepSecondsUpTo(*page_, page_->timed_steps, kStepsForPace);
        !times.empty()) {
      std::sort(times.begin(), times.end());
      progress.step_seconds = times[(times.size() - 1) / 2];
    }
    return progress;
  }

  History ReadHistory() const override {
    const uint64_t count = page_->timed_steps;
    return {count, ipc::StepSecondsUpTo(*page_, count, ipc::StatusPage::kTimedSteps)};
  }

  void AskForStacks() override { ipc::Send(socket_.get(), ipc::Message("stacks")); }
  const Stacks* LatestStacks() const override { return &stacks_; }

 private:
  // Returns false when the connection is over.
  bool ReadOne() {
    ipc::Message message;
    UniqueFd attachment;
    const ipc::Transfer transfer = ipc::Receive(socket_.get(), &message, &attachment);
    if (transfer == ipc::Transfer::kMalformed) spdlog::warn("dropped a shim that sent nonsense");
    if (transfer != ipc::Transfer::kDone) return transfer == ipc::Transfer::kWouldBlock;
    if (process_ == 0) return message.type() == "hello" && Register(message, attachment);
    if (message.type() == "facts") server_.core_.UpdateProcess(process_, ToFacts(message));
    if (message.type() == "report") return Report(message);
    if (message.type() == "stacks") ReadStacks(message, stacks_);
    if (message.type() == "parser" || message.type() == "files") {
      server_.AddHandover(identity_, message, std::move(attachment));
    }
    return true;
  }

  bool Register(const ipc::Message& hello, const UniqueFd& page) {
    const auto peer = ipc::PeerCredentials(socket_.get());
    page_ = ipc::MapStatusPage(page.get());
    if (!peer || !page_) return false;
    // The kernel gives pid 0 for a process outside the daemon's pid namespace.
    identity_ = {peer->pid != 0 ? peer->pid : hello.GetInt("pid"), peer->uid, UserName(peer->uid),
                 Text(hello, "instance")};
    identity_.pod_uid = PodOf(peer->pid);
    process_ = server_.core_.AddProcess(identity_, ToFacts(hello), this);
    spdlog::debug("pid {} of {} joined", identity_.pid, identity_.user);
    return ipc::Send(socket_.get(), ipc::Message("welcome").Set("version", NPUD_VERSION)) ==
           ipc::Transfer::kDone;
  }

  bool Report(const ipc::Message& message) {
    const std::string id = Text(message, "capture");
    const auto result = ToResult(message);
    if (!result) return true;
    if (message.Has("own")) {
      server_.core_.OnReport(process_, {.capture_id = id, .result = *result, .own = true});
      return true;
    }
    open_captures_.insert(id);
    if (open_captures_.size() + captures_ended_ > captures_asked_ + kMaxUnaskedCaptures) {
      return false;
    }
    if (IsFinal(result->state())) {
      open_captures_.erase(id);
      ++captures_ended_;
      spdlog::info("capture {}: pid {} is {} {}", Printable(id), identity_.pid,
                   StateName(result->state()),
                   result->error().empty() ? "" : "(" + Printable(result->error()) + ")");
    }
    server_.core_.OnReport(process_, {id, Count(message, "rank_count").value_or(1), *result,
                                      static_cast<int>(message.GetInt("round"))});
    return true;
  }

  ShimServer& server_;
  UniqueFd socket_;
  EventLoop::Handle watch_;
  ipc::PageView page_;
  ProcessIdentity identity_;
  ProcessId process_ = 0;
  Stacks stacks_;
  std::set<std::string> open_captures_;
  size_t captures_ended_ = 0;
  size_t captures_asked_ = 0;
};

ShimServer::ShimServer(EventLoop& loop, Coordinator& core, HeldFiles& held_files, UniqueFd socket)
    : loop_(loop),
      core_(core),
      held_files_(held_files),
      listener_(loop, std::move(socket), [this](UniqueFd connection) {
        const int fd = connection.get();
        connections_[fd] = std::make_unique<Connection>(*this, std::move(connection));
      }) {}

ShimServer::~ShimServer() = default;

void ShimServer::AddHandover(const ProcessIdentity& owner, const ipc::Message& message,
                             UniqueFd socket) {
  const int fd = socket.get();
  if (!IsPacketSocket(fd) || handovers_.size() >= kMaxHandovers) return;
  const auto& handover = handovers_[fd] = std::make_unique<Handover>(
      Handover{owner, Text(message, "capture"), message.type() == "parser", std::move(socket),
               loop_.WatchReadable(fd, [this, fd] { ReadHandover(fd); })});
  if (handover->is_parser) core_.AttachParser(owner, handover->capture_id);
}

void ShimServer::ReadHandover(int fd) {
  ipc::Message message;
  UniqueFd attachment;
  if (ipc::Receive(fd, &message, &attachment) == ipc::Transfer::kWouldBlock) return;
  Handover& handover = *handovers_.at(fd);
  if (message.type() == "file") {
    const std::string name = message.Get("name");
    const bool taken = attachment && IsContainedPath(name) && name == ValidUtf8(name) &&
                       held_files_.Add(handover.files, name, std::move(attachment));
    ipc::Send(fd, ipc::Message(taken ? "taken" : "full"));
  } else if (message.type() == "end") {
    held_files_.Keep(
        {handover.capture_id, handover.owner.uid, Text(message, "path", kMaxTextBytes)},
        std::exchange(handover.files, {}));
    ipc::Send(fd, ipc::Message("taken"));
  } else {
    if (handover.is_parser)
      core_.DetachParser(handover.owner, handover.capture_id, ToResult(message));
    handovers_.erase(fd);
  }
}

}  // namespace npud
