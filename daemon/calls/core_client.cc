#include "daemon/calls/core_client.h"

#include <spdlog/spdlog.h>

#include "common/api/agreement.h"
#include "common/api/capture_state.h"
#include "common/api/status.h"
#include "daemon/system/counters.h"

namespace npud {
namespace {

// gRPC's blocking API does not announce that a caller has left.
constexpr std::chrono::seconds kAbandonCheckPeriod{2};

}  // namespace

CoreClient::CoreClient(EventLoop& loop, const Host& host, const HeldFiles& held_files,
                       EndedRecords& ended, Policy policy)
    : loop_(loop),
      held_files_(held_files),
      ended_(ended),
      host_name_(host.Name()),
      core_(
          host, [this](const std::string& id) { OnChange(id); }, std::move(policy)) {
  loop_.AfterEvents([this] {
    WakeWaiters();
    ScheduleExpiry();
  });
}

v1::HostStatus CoreClient::Status(const Caller& caller, bool step_times) {
  return OnLoop([&] { return core_.Status(caller, step_times); });
}

v1::CaptureList CoreClient::List(const Caller& caller) {
  v1::CaptureList list = OnLoop([&] { return core_.List(caller); });
  if (!list.captures().empty()) AwaitSaved(*list.mutable_captures()->rbegin());
  return list;
}

absl::StatusOr<v1::Capture> CoreClient::Preview(const Caller& caller,
                                                const v1::StartCaptureRequest& request) {
  return OnLoop([&] { return core_.Preview(caller, request); });
}

absl::StatusOr<v1::Capture> CoreClient::Start(const Caller& caller,
                                              const v1::StartCaptureRequest& request) {
  const auto began = std::chrono::steady_clock::now();
  auto capture = AskRanks(caller, [&] {
    auto id = core_.Start(caller, request);
    if (id.ok()) {
      spdlog::info("capture {}: requested by {}", *id, Printable(caller.name));
    } else {
      ++GlobalCounters().refused_requests;
      spdlog::info("refused {}: {}", Printable(caller.name), Printable(ErrorText(id.status())));
    }
    return id;
  });
  if (!capture.ok() || request.hold()) return capture;
  Agree(*capture, began, [&](const v1::ReleaseRequest& release) {
    capture = Release(caller, release);
    return capture.ok() ? *capture : v1::Capture();
  });
  return capture;
}

absl::StatusOr<v1::Capture> CoreClient::Release(const Caller& caller,
                                                const v1::ReleaseRequest& request) {
  return AskRanks(caller, [&] { return core_.Release(caller, request); });
}

absl::StatusOr<v1::Capture> CoreClient::SetMonitor(const Caller& caller,
                                                   const v1::MonitorOptions& options) {
  return OnLoop([&] { return core_.SetMonitor(caller, options); });
}

absl::StatusOr<CaptureFiles> CoreClient::Files(const Caller& caller, const std::string& id) {
  return OnLoop([&]() -> absl::StatusOr<CaptureFiles> {
    const auto key = core_.Find(caller, id);
    if (!key.ok()) return key.status();
    CaptureFiles files{*core_.GetByKey(caller, *key)};
    const std::vector<uid_t> owners = core_.Owners(caller, *key);
    for (const v1::RankResult& rank : files.header.ranks()) {
      const uid_t owner = owners[files.ranks.size()];
      files.ranks.push_back(
          {rank, owner, held_files_.Find({core_.NameInJobs(*key), owner, rank.path()})});
    }
    files.header.clear_ranks();
    return files;
  });
}

absl::StatusOr<v1::Capture> CoreClient::Cancel(const Caller& caller, const v1::CaptureRef& ref) {
  const auto cancel = [&]() -> absl::StatusOr<std::string> {
    if (ref.own_only() && !core_.IsIdTaken(caller, ref.id())) {
      return absl::NotFoundError("you have no capture '" + Printable(ref.id()) + "'");
    }
    auto key = core_.Cancel(caller, ref.id(), ref.finish());
    if (key.ok())
      spdlog::info("capture {}: {} by {}", *key, ref.finish() ? "ended" : "cancelled",
                   Printable(caller.name));
    return key;
  };
  return FollowKey(
      caller, cancel,
      [&](const v1::Capture& capture) { return ref.finish() || HasStopped(capture); }, nullptr);
}

absl::StatusOr<v1::Capture> CoreClient::Follow(const Caller& caller, const std::string& id,
                                               const Observer& observer,
                                               const Abandoned& abandoned) {
  return FollowKey(
      caller, [&] { return core_.Find(caller, id); }, observer, abandoned);
}

absl::StatusOr<v1::Capture> CoreClient::FollowKey(
    const Caller& caller, const std::function<absl::StatusOr<std::string>()>& find,
    const Observer& observer, const Abandoned& abandoned) {
  const auto key = OnLoop(find);
  if (!key.ok()) return key.status();
  while (true) {
    std::shared_ptr<bool> changed;
    auto view = OnLoop([&] {
      auto now = core_.GetByKey(caller, *key);
      if (!now.ok()) return now;
      changed = change_flags_.try_emplace(*key, std::make_shared<bool>()).first->second;
      return now;
    });
    if (!view.ok()) return view;
    if (observer(*view)) {
      AwaitSaved(*view);
      return view;
    }
    if (auto status = AwaitForCaller([&] { return *changed; }, abandoned); !status.ok())
      return status;
  }
}

void CoreClient::Close() {
  closed_ = true;
  Post([] {});  // Any event wakes the waiters.
}

absl::Status CoreClient::AwaitForCaller(const std::function<bool()>& is_ready,
                                        const Abandoned& abandoned) {
  for (bool ready = false;;) {
    const Time deadline = std::chrono::steady_clock::now() + kAbandonCheckPeriod;
    absl::Status status = AwaitOnLoop([&] { return ready = is_ready(); }, deadline);
    if (ready || !status.ok()) return status;
    if (abandoned && abandoned()) return absl::CancelledError("the client disconnected");
  }
}

absl::StatusOr<v1::Capture> CoreClient::AskRanks(
    const Caller& caller, const std::function<absl::StatusOr<std::string>()>& ask) {
  std::optional<absl::StatusOr<std::string>> key;
  absl::StatusOr<v1::Capture> view;
  const absl::Status status = AwaitOnLoop([&] {
    if (!key) key = ask();
    if (key->ok() && !core_.IsAnswered(**key)) return false;
    view = key->ok() ? core_.GetByKey(caller, **key) : key->status();
    return true;
  });
  if (!status.ok()) return status;
  if (view.ok()) AwaitSaved(*view);
  return view;
}

absl::Status CoreClient::AwaitOnLoop(std::function<bool()> is_ready, Time deadline) {
  Waiter waiter{std::move(is_ready), deadline};
  auto woken = waiter.wake.get_future();
  Post([&] {
    if (deadline != Time::max()) waiter.timer = loop_.RunAt(deadline, [] {});
    waiters_.push_back(std::move(waiter));
  });
  return woken.get();
}

void CoreClient::WakeWaiters() {
  waiters_.remove_if([&](Waiter& waiter) {
    const bool is_over = waiter.is_ready() || std::chrono::steady_clock::now() >= waiter.deadline;
    if (!is_over && !closed_) return false;
    waiter.wake.set_value(is_over ? absl::OkStatus()
                                  : absl::UnavailableError("npud is shutting down"));
    return true;
  });
}

void CoreClient::AwaitSaved(v1::Capture& view) {
  const absl::Status status = storage_ != nullptr ? storage_->AwaitSaved() : absl::OkStatus();
  if (status.ok()) return;
  view.add_warnings("a restart of npud may lose this record: " + ValidUtf8(ErrorText(status)));
}

void CoreClient::OnChange(const std::string& id) {
  if (storage_ != nullptr) storage_->OnChange(id);
  if (const auto flag = change_flags_.extract(id)) *flag.mapped() = true;
}

void CoreClient::ScheduleExpiry() {
  if (core_.NextDeadline() == expiry_time_) return;
  expiry_time_ = core_.NextDeadline();
  expiry_timer_ = expiry_time_ ? loop_.RunAt(*expiry_time_, [this] { core_.Expire(); }) : nullptr;
}

}  // namespace npud
