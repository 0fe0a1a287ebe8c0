#include "daemon/shims/shim_server.h"

#include <spdlog/spdlog.h>

#include <set>

#include "common/api/capture_state.h"
#include "common/api/status.h"
#include "common/api/validate.h"
#include "daemon/shims/shim_messages.h"
#include "daemon/system/admission.h"
#include "daemon/system/departure.h"
#include "daemon/system/linux_host.h"
#include "ipc/codec.h"
#include "ipc/local_socket.h"
#include "ipc/sealed_memory.h"
#include "ipc/status_page.h"

namespace npud {
namespace {

constexpr size_t kMaxHandoversPerUser = 2048;
constexpr uint64_t kStepsForPace = 15;
// A shim remembers fewer captures than this, so more were never asked of it.
constexpr size_t kMaxUnaskedCaptures = 32;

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
  Quota::Ticket ticket;
  HeldFiles::Files files;
};

class ShimServer::Connection : public JobLink,
                               public StepReader,
                               public StackReader,
                               public RecordReader {
 public:
  Connection(ShimServer& server, UniqueFd socket, const ucred& peer, Quota::Ticket ticket)
      : server_(server), socket_(std::move(socket)), peer_(peer), ticket_(std::move(ticket)) {
    watch_ = server_.loop_.WatchReadable(socket_.get(), [this] {
      if (!ReadOne()) server_.connections_.erase(socket_.get());
    });
  }

  ~Connection() override {
    if (process_ == 0) return;
    spdlog::debug("pid {} left", identity_.pid);
    const Departure departure = DepartureOf(peer_.pid);
    const ProcessRegistry& registry = server_.core_.processes();
    if (const Process& process = *registry.Find(process_); process.facts.default_target) {
      server_.ended_.OnDeparture({.process = registry.Describe(process),
                                  .uid = identity_.uid,
                                  .has_accelerator = process.facts.has_accelerator,
                                  .is_of_ray = process.facts.framework_job.starts_with("ray-"),
                                  .is_being_stopped = registry.IsBeingStopped(process),
                                  .memory = memory_.record},
                                 departure, socket_.get());
    }
    server_.core_.RemoveProcess(process_, departure);
  }

  Features features() override {
    return {.steps = Offers(capabilities_, ipc::Capability::kSteps) ? this : nullptr,
            .stacks = Offers(capabilities_, ipc::Capability::kStacks) ? this : nullptr,
            .record = memory_.record ? this : nullptr};
  }

  // A shim whose captures are off is asked too, because its refusal has the cause.
  bool Arm(const ArmOrder& order) override {
    ++captures_asked_;
    return Send(ToArm(order));
  }

  void Cancel(const std::string& capture_id) override { Send(ipc::Cancel{{capture_id}}); }

  void Finish(const std::string& capture_id) override {
    Offers(capabilities_, ipc::Capability::kFinish) ? void(Send(ipc::Finish{{capture_id}}))
                                                    : Cancel(capture_id);
  }

  void Release(const std::string& capture_id, std::optional<int64_t> step, int round) override {
    Send(ipc::Release{capture_id, step.value_or(-1), round});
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
    if (const int64_t ns = page_->idle_since_ns; ns > 0) {
      progress.idle_since = Time(std::chrono::nanoseconds(ns));
    }
    progress.idle = std::chrono::nanoseconds(std::max<int64_t>(page_->idle_ns, 0));
    progress.between_steps = page_->between_steps != 0;
    return progress;
  }

  History ReadHistory() const override {
    const uint64_t count = page_->timed_steps;
    constexpr uint64_t kKept = ipc::StatusPage::kTimedSteps;
    History history{count, ipc::StepSecondsUpTo(*page_, count, kKept)};
    if (page_->step_sizes[(count - 1) % kKept][2] == 0) return history;
    // The step in progress has taken the place of the oldest one's size.
    if (history.seconds.size() == kKept) history.seconds.erase(history.seconds.begin());
    for (uint64_t i = count - history.seconds.size(); i != count + 1; ++i) {
      const auto& codes = page_->step_sizes[i % kKept];
      history.sizes.push_back(
          {ipc::SizeOf(codes[0]), ipc::SizeOf(codes[1]), ipc::SizeOf(codes[2])});
    }
    return history;
  }

  void AskForStacks() override { Send(ipc::Stacks()); }
  const Stacks& LatestStacks() const override { return stacks_; }

  const Memory& SharedMemory() const override { return memory_; }
  void AskForCollectives() override { Send(ipc::Collectives()); }

 private:
  bool Send(const auto& message) {
    return ipc::Send(socket_.get(), ipc::ToMessage(message)) == ipc::Transfer::kDone;
  }

  // Returns false when the connection is over.
  bool ReadOne() {
    ipc::Message message;
    UniqueFd attachment;
    const ipc::Transfer transfer = ipc::Receive(socket_.get(), &message, &attachment);
    if (transfer == ipc::Transfer::kMalformed)
      spdlog::warn("disconnected a shim that sent a malformed message");
    if (transfer != ipc::Transfer::kDone) return transfer == ipc::Transfer::kWouldBlock;
    if (process_ == 0) {
      const auto hello = ipc::As<ipc::Hello>(message);
      return hello && Register(*hello, attachment);
    }
    if (const auto report = ipc::As<ipc::Report>(message)) return Report(*report);
    if (const auto facts = ipc::As<ipc::Facts>(message)) {
      capabilities_ = facts->capabilities;
      server_.core_.UpdateProcess(process_, ToFacts(*facts));
    } else if (const auto stacks = ipc::As<ipc::Stacks>(message)) {
      ReadStacks(*stacks, stacks_);
    } else if (ipc::As<ipc::RecordHandover>(message) && ipc::IsSealedMemory(attachment.get(), 0)) {
      memory_.record = std::make_shared<UniqueFd>(std::move(attachment));
    } else if (ipc::As<ipc::Collectives>(message) && ipc::IsSealedMemory(attachment.get(), 0)) {
      memory_.collectives = std::make_shared<UniqueFd>(std::move(attachment));
      memory_.collectives_taken = std::chrono::steady_clock::now();
    } else if (const auto files = ipc::As<ipc::FilesHandover>(message)) {
      server_.AddHandover(identity_, files->capture, false, std::move(attachment));
    } else if (const auto parser = ipc::As<ipc::ParserHandover>(message)) {
      server_.AddHandover(identity_, parser->capture, true, std::move(attachment));
    }
    return true;
  }

  bool Register(const ipc::Hello& hello, const UniqueFd& page) {
    page_ = ipc::MapStatusPage(page.get());
    if (!page_) return false;
    // The kernel gives pid 0 for a process outside the daemon's pid namespace.
    identity_ = {peer_.pid != 0 ? peer_.pid : hello.pid, peer_.uid, UserName(peer_.uid),
                 BoundedName(hello.instance)};
    identity_.pod_uid = PodOf(peer_.pid);
    capabilities_ = hello.facts.capabilities;
    process_ = server_.core_.AddProcess(identity_, ToFacts(hello.facts), this);
    spdlog::debug("pid {} of {} joined", identity_.pid, identity_.user);
    return Send(ipc::Welcome{NPUD_VERSION, {std::string(NameOf(ipc::Capability::kFiles))}});
  }

  bool Report(const ipc::Report& message) {
    auto report = ToReport(message);
    if (!report) return true;
    if (report->own) {
      server_.core_.OnReport(process_, *std::move(report));
      return true;
    }
    const std::string& id = report->capture_id;
    const v1::RankResult& result = report->result;
    open_captures_.insert(id);
    if (open_captures_.size() + captures_ended_ > captures_asked_ + kMaxUnaskedCaptures) {
      return false;
    }
    if (IsFinal(result.state())) {
      open_captures_.erase(id);
      ++captures_ended_;
      spdlog::info("capture {}: pid {} is {} {}", Printable(id), identity_.pid,
                   StateName(result.state()),
                   result.error().empty() ? "" : "(" + Printable(result.error()) + ")");
    }
    server_.core_.OnReport(process_, *std::move(report));
    return true;
  }

  ShimServer& server_;
  UniqueFd socket_;
  const ucred peer_;
  const Quota::Ticket ticket_;
  EventLoop::Handle watch_;
  ipc::PageView page_;
  ProcessIdentity identity_;
  ProcessId process_ = 0;
  ipc::Strings capabilities_;
  Stacks stacks_;
  Memory memory_;
  std::set<std::string> open_captures_;
  size_t captures_ended_ = 0;
  size_t captures_asked_ = 0;
};

ShimServer::ShimServer(EventLoop& loop, Coordinator& core, HeldFiles& held_files,
                       EndedRecords& ended)
    : loop_(loop),
      core_(core),
      held_files_(held_files),
      ended_(ended),
      handover_quota_(kMaxHandoversPerUser) {}

ShimServer::~ShimServer() = default;

void ShimServer::Accept(UniqueFd socket) {
  const int fd = socket.get();
  const auto peer = ipc::PeerCredentials(fd);
  if (!peer) return;
  if (Quota::Ticket ticket = AdmitProcess(core_, peer->uid)) {
    connections_[fd] = std::make_unique<Connection>(*this, std::move(socket), *peer, ticket);
  }
}

void ShimServer::AddHandover(const ProcessIdentity& owner, const std::string& capture_id,
                             bool is_parser, UniqueFd socket) {
  const int fd = socket.get();
  const Quota::Ticket ticket = handover_quota_.Take(owner.uid);
  if (!IsPacketSocket(fd) || !ticket) return;
  const auto& handover = handovers_[fd] = std::make_unique<Handover>(
      Handover{owner, BoundedName(capture_id), is_parser, std::move(socket),
               loop_.WatchReadable(fd, [this, fd] { ReadHandover(fd); }), ticket});
  if (handover->is_parser) core_.AttachParser(owner, handover->capture_id);
}

void ShimServer::ReadHandover(int fd) {
  ipc::Message message;
  UniqueFd attachment;
  if (ipc::Receive(fd, &message, &attachment) == ipc::Transfer::kWouldBlock) return;
  Handover& handover = *handovers_.at(fd);
  if (const auto file = ipc::As<ipc::File>(message)) {
    const std::string& name = file->name;
    const bool taken =
        attachment && IsContainedPath(name) && name == ValidUtf8(name) &&
        held_files_.Add(handover.owner.uid, handover.files, name, std::move(attachment));
    ipc::Send(fd, taken ? ToMessage(ipc::Taken()) : ToMessage(ipc::Full()));
  } else if (const auto end = ipc::As<ipc::End>(message)) {
    held_files_.Keep({handover.capture_id, handover.owner.uid, BoundedText(end->path)},
                     std::exchange(handover.files, {}));
    ipc::Send(fd, ToMessage(ipc::Taken()));
  } else {
    if (handover.is_parser) {
      const auto verdict = ToReport(ipc::As<ipc::Report>(message).value_or(ipc::Report()));
      core_.DetachParser(handover.owner, handover.capture_id,
                         verdict ? std::optional(verdict->result) : std::nullopt);
    }
    handovers_.erase(fd);
  }
}

}  // namespace npud
