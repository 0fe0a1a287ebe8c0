#include "client/capture/start.h"

#include "client/capture/outcome.h"
#include "common/api/agreement.h"

namespace npud {
namespace {

// A call that failed this soon lost its connection; a later one has used up its time.
constexpr std::chrono::seconds kRetryWindow{2};

// Calls the hosts that have answered so far. The id makes every call safe to repeat.
template <typename Call, typename Request>
void AskAgain(Fleet& fleet, CaptureReplies& replies, Call call, const Request& request) {
  fleet.InParallel([&](size_t index) {
    absl::StatusOr<v1::Capture>& reply = replies[index].reply;
    if (!reply.ok()) return;
    const auto began = std::chrono::steady_clock::now();
    DaemonConnection& daemon = **fleet.Daemon(index);
    reply = std::invoke(call, daemon, request);
    if (absl::IsUnavailable(reply.status()) && daemon.CanHold() &&
        std::chrono::steady_clock::now() - began < kRetryWindow) {
      fleet.Disconnect(index);
      if (const auto again = fleet.Daemon(index); again.ok())
        reply = std::invoke(call, **again, request);
    }
  });
}

absl::Status CancelUnlessAllArmed(Fleet& fleet, const v1::StartCaptureRequest& request,
                                  CaptureReplies& replies) {
  const Outcome outcome = Merge(request.id(), replies, &request.selector());
  if (MeetsGoal(outcome, Goal::kArmed) && outcome.missing_ranks.empty()) return absl::OkStatus();
  AskAgain(fleet, replies, &DaemonConnection::Cancel, request.id());
  return absl::AbortedError("not every rank could be armed, so the capture is cancelled on all");
}

}  // namespace

StartResult StartCapture(Fleet& fleet, v1::StartCaptureRequest request, bool require_all) {
  // Dead hosts are found before any rank is held, so that they do not slow the agreement.
  auto replies = fleet.AskAll([&](DaemonConnection& daemon) -> absl::StatusOr<v1::Capture> {
    if (!require_all || daemon.CanHold()) return v1::Capture();
    return absl::FailedPreconditionError("this host runs dynolog, which cannot promise to arm");
  });
  if (require_all && !ErrorsOf(replies).empty()) {
    return {replies, absl::AbortedError("not every host can take the request, so none was asked")};
  }
  request.set_hold(require_all || (fleet.size() > 1 && NeedsAgreement(request.options())));
  const auto asked_at = std::chrono::steady_clock::now();
  AskAgain(fleet, replies, &DaemonConnection::Start, request);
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

}  // namespace npud
