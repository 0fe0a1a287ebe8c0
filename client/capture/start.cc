#include "client/capture/start.h"

#include <set>

#include "client/capture/outcome.h"
#include "common/api/agreement.h"
#include "common/api/capture_state.h"
#include "common/api/file_chunks.h"

namespace npud {
namespace {

// A call that failed this soon lost its connection; a later one has used up its time.
constexpr std::chrono::seconds kRetryWindow{2};

using CaptureCall = std::function<net::Async<v1::Capture>(DaemonConnection&, size_t)>;

// The id makes every call safe to repeat.
net::Async<v1::Capture> AskWithRetry(Fleet& fleet, size_t index, const CaptureCall& call) {
  Connection daemon = co_await fleet.Connect(index);
  if (!daemon.ok()) co_return daemon.status();
  const auto began = std::chrono::steady_clock::now();
  auto reply = co_await call(**daemon, index);
  if (absl::IsUnavailable(reply.status()) && !(*daemon)->IsDynolog() &&
      std::chrono::steady_clock::now() - began < kRetryWindow) {
    fleet.Disconnect(index);
    daemon = co_await fleet.Connect(index);
    if (daemon.ok()) reply = co_await call(**daemon, index);
  }
  co_return reply;
}

// Calls the hosts that have answered so far.
void AskEach(Fleet& fleet, CaptureReplies& replies, const CaptureCall& call) {
  RosterFilter rosters;
  fleet.ForEach([&](size_t index) -> net::Task {
    absl::StatusOr<v1::Capture>& reply = replies[index].reply;
    if (reply.ok()) reply = co_await AskWithRetry(fleet, index, call);
    if (reply.ok()) rosters.DropRepeats(index, *reply);
  });
}

template <typename Call, typename Request>
void AskAgain(Fleet& fleet, CaptureReplies& replies, Call call, const Request& request) {
  AskEach(fleet, replies,
          [&](DaemonConnection& daemon, size_t) { return std::invoke(call, daemon, request); });
}

std::string DigestOfHosts(const Fleet& fleet) {
  std::set<std::string> names;
  for (size_t index = 0; index < fleet.size(); ++index) names.insert(fleet.name(index));
  Sha256 digest;
  for (const std::string& name : names) digest.Add(name + ",");
  return digest.Finish();
}

// The roster of all hosts, and the place of each. One daemon with two names has one place.
struct Placed {
  v1::Roster roster;
  std::vector<int> places;

  v1::Roster ShareFor(size_t index) const { return ShareOf(roster, places[index]); }
};

Placed RosterOf(const CaptureReplies& answers, const v1::StartCaptureRequest& request) {
  Placed placed;
  placed.roster.set_hosts_digest(request.roster().hosts_digest());
  std::map<std::string, int> place_of_daemon;
  for (const auto& [host, answer] : answers) {
    const int index = static_cast<int>(placed.places.size());
    placed.places.push_back(
        answer.ok() ? place_of_daemon.try_emplace(answer->daemon(), index).first->second : index);
    // dynolog keeps no record to miss, and an older npud has not said yet what it has.
    const bool is_left_out =
        answer.ok() ? !answer->has_daemon() || placed.places.back() != index
                    : absl::IsUnimplemented(answer.status()) ||
                          (absl::IsNotFound(answer.status()) && Narrows(request.selector()));
    if (!is_left_out) AddToRoster(index, host, answer, placed.roster);
  }
  return placed;
}

bool IsRepeat(const HostReply<v1::Capture>& preview) {
  return preview.reply.ok() && preview.reply->has_created_unix_ms();
}

// Whether it is too late for another host to join, and capture the same steps.
bool HasBegun(const HostReply<v1::Capture>& preview) {
  return IsRepeat(preview) && std::ranges::any_of(preview.reply->ranks(), [](const auto& rank) {
           return IsOver(rank) ? rank.state() != v1::REFUSED : !IsWaiting(rank.state());
         });
}

// Asks each host what it would capture, and then arms it with the others' answers.
// Dead hosts are found before any rank is held, so that they do not slow the agreement.
// Returns false if a host has the id for another request, so that none is armed.
bool ArmSeveral(Fleet& fleet, v1::StartCaptureRequest request, CaptureReplies& replies,
                std::chrono::steady_clock::time_point& asked_at) {
  request.mutable_roster()->set_hosts_digest(DigestOfHosts(fleet));
  CaptureReplies previews = replies;
  AskAgain(fleet, previews, &DaemonConnection::Preview, request);
  const bool has_begun = std::ranges::any_of(previews, HasBegun);
  bool is_refused = false;
  for (size_t index = 0; index < fleet.size(); ++index) {
    const absl::Status& status = previews[index].reply.status();
    is_refused |= absl::IsAlreadyExists(status);
    if (absl::IsAlreadyExists(status) || absl::IsUnavailable(status)) {
      replies[index].reply = status;
    } else if (has_begun && status.ok() && !IsRepeat(previews[index])) {
      replies[index].reply = absl::NotFoundError("it has no part of capture " + request.id() +
                                                 ", which has begun; use a new id");
    }
  }
  if (is_refused) return false;

  const Placed expected = RosterOf(previews, request);
  const bool has_repeats = std::ranges::any_of(previews, IsRepeat);
  asked_at = std::chrono::steady_clock::now();
  AskEach(fleet, replies, [&](DaemonConnection& daemon, size_t index) -> net::Async<v1::Capture> {
    v1::StartCaptureRequest own = request;
    *own.mutable_roster() = expected.ShareFor(index);
    if (absl::IsUnimplemented(previews[index].reply.status())) own.clear_roster();
    if (previews[index].reply.ok()) previews[index].reply.emplace();  // Frees its ranks.
    co_return co_await daemon.Start(own);
  });
  const Placed armed = RosterOf(replies, request);
  const bool is_as_expected =
      armed.roster.SerializeAsString() == expected.roster.SerializeAsString() && !has_repeats;
  if (is_as_expected || has_begun) return true;
  AskEach(fleet, replies, [&](DaemonConnection& daemon, size_t index) -> net::Async<v1::Capture> {
    v1::ReleaseRequest correction;
    correction.set_id(request.id());
    *correction.mutable_roster() = armed.ShareFor(index);
    co_return co_await daemon.Release(correction);
  });
  return true;
}

absl::Status CancelUnlessAllArmed(Fleet& fleet, const v1::StartCaptureRequest& request,
                                  CaptureReplies& replies) {
  const Outcome outcome = Merge(request.id(), replies, &request.selector());
  if (MeetsGoal(outcome, Goal::kArmed) && outcome.gaps.ranks.empty()) return absl::OkStatus();
  AskAgain(fleet, replies, &DaemonConnection::Cancel, request.id());
  return absl::AbortedError("not every rank could be armed, so the capture is cancelled on all");
}

}  // namespace

StartResult StartCapture(Fleet& fleet, v1::StartCaptureRequest request, bool require_all) {
  fleet.KeepConnections(true);
  CaptureReplies replies;
  for (size_t index = 0; index < fleet.size(); ++index)
    replies.push_back({fleet.name(index), v1::Capture()});
  if (require_all) {
    AskEach(fleet, replies, [](DaemonConnection& daemon, size_t) -> net::Async<v1::Capture> {
      if (!daemon.IsDynolog()) co_return v1::Capture();
      co_return absl::FailedPreconditionError(
          "this host runs dynolog, which does not support --require-all");
    });
    if (!ErrorsOf(replies).empty()) {
      return {replies,
              absl::AbortedError("not every host can take the request, so none was asked")};
    }
  }
  request.set_hold(require_all || (fleet.size() > 1 && NeedsAgreement(request.options())));
  auto asked_at = std::chrono::steady_clock::now();
  if (fleet.size() == 1) {
    AskAgain(fleet, replies, &DaemonConnection::Start, request);
  } else if (!ArmSeveral(fleet, request, replies, asked_at)) {
    return {std::move(replies)};
  }
  absl::Status status;
  if (require_all) status = CancelUnlessAllArmed(fleet, request, replies);
  if (request.hold() && status.ok()) {
    const auto merged = [&] { return Merge(request.id(), replies, nullptr).capture; };
    Agree(merged(), asked_at, [&](const v1::ReleaseRequest& release) {
      AskAgain(fleet, replies, &DaemonConnection::Release, release);
      return merged();
    });
    if (require_all) status = CancelUnlessAllArmed(fleet, request, replies);
  }
  return {std::move(replies), status};
}

CaptureReplies CancelCapture(Fleet& fleet, const std::string& id) {
  if (fleet.size() > 1) {
    auto replies = fleet.AskAll(&DaemonConnection::CancelOwn, id);
    if (ErrorsOf(replies).size() < replies.size()) return replies;
  }
  return fleet.AskAll(&DaemonConnection::Cancel, id);
}

}  // namespace npud
