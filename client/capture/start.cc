#include "client/capture/start.h"

#include "client/capture/capture_output.h"
#include "client/capture/follow.h"
#include "client/capture/trace_flags.h"
#include "client/fetch/download.h"
#include "common/api/agreement.h"
#include "common/api/capture_state.h"

namespace npud {
namespace {

using Answers = std::vector<HostReply<v1::Capture>>;

// A call that failed this soon lost its connection; a later one has used up its time.
constexpr std::chrono::seconds kRetryWindow{2};

// Dead hosts are found before any rank is held, so that they do not slow the agreement.
Answers ConnectAll(Fleet& fleet, bool require_all) {
  return fleet.AskAll<v1::Capture>([&](DaemonConnection& daemon) -> absl::StatusOr<v1::Capture> {
    if (!require_all || daemon.CanHold()) return v1::Capture();
    return absl::FailedPreconditionError("this host runs dynolog, which cannot promise to arm");
  });
}

// Calls the hosts that have answered so far. The id makes every call safe to repeat.
void AskAgain(Fleet& fleet, Answers& answers,
              const std::function<absl::StatusOr<v1::Capture>(DaemonConnection&)>& call) {
  fleet.InParallel([&](size_t index) {
    absl::StatusOr<v1::Capture>& reply = answers[index].reply;
    if (!reply.ok()) return;
    const auto began = std::chrono::steady_clock::now();
    DaemonConnection& daemon = **fleet.Daemon(index);
    reply = call(daemon);
    if (absl::IsUnavailable(reply.status()) && daemon.CanHold() &&
        std::chrono::steady_clock::now() - began < kRetryWindow) {
      fleet.Disconnect(index);
      if (const auto again = fleet.Daemon(index); again.ok()) reply = call(**again);
    }
  });
}

// Returns false, having cancelled it everywhere, unless every rank has taken the request.
bool KeepOnlyIfWhole(Fleet& fleet, const v1::StartCaptureRequest& request, Answers& answers) {
  const Outcome outcome = Merge(request.id(), answers, &request.selector());
  if (ExitCodeOf(outcome, Goal::kArmed) == kSucceeded && outcome.missing_ranks.empty()) return true;
  AskAgain(fleet, answers, [&](DaemonConnection& daemon) { return daemon.Cancel(request.id()); });
  PrintNotice("--require-all: not every rank could be armed, so the capture is cancelled on all");
  return false;
}

Answers ArmEverywhere(Fleet& fleet, v1::StartCaptureRequest request, bool require_all) {
  Answers answers = ConnectAll(fleet, require_all);
  if (require_all && !ErrorsOf(answers).empty()) {
    PrintNotice("--require-all: not every host can take the request, so none was asked");
    return answers;
  }
  request.set_hold(require_all || (fleet.size() > 1 && NeedsAgreement(request.options())));
  const auto asked_at = std::chrono::steady_clock::now();
  AskAgain(fleet, answers, [&](DaemonConnection& daemon) { return daemon.Start(request); });
  if (!request.hold() || (require_all && !KeepOnlyIfWhole(fleet, request, answers))) return answers;
  const auto merged = [&] { return Merge(request.id(), answers, nullptr).capture; };
  Agree(merged(), asked_at, [&](const v1::ReleaseRequest& release) {
    AskAgain(fleet, answers, [&](DaemonConnection& daemon) { return daemon.Release(release); });
    return merged();
  });
  if (require_all) KeepOnlyIfWhole(fleet, request, answers);
  return answers;
}

}  // namespace

std::vector<Flag> StartFlags() {
  return {{"--wait", "", "Stay until the traces are written and checked"},
          {"--fetch", "DIR", "Wait, then bring the files to this folder"},
          {"--summary", "", "Wait, then show where the steps' time went"},
          {"--require-all", "", "Arm every rank of every host, or none"},
          {"--id", "ID", "Name the capture, so that repeating the command captures nothing twice"}};
}

ExitCode StartCapture(const Arguments& arguments) {
  auto request = RequestFromFlags(arguments);
  if (!request.ok()) return Fail(arguments, kUsage, ErrorText(request.status()));
  const auto fleet = Fleet::Open(arguments);
  if (!fleet.ok()) return FailToOpen(arguments, fleet.status());
  (*fleet)->Narrow(*request->mutable_selector());
  if (arguments.Has("--fetch")) {
    const auto folder = DownloadFolder::Open(arguments.Get("--fetch"));
    if (!folder.ok()) return Fail(arguments, kFailed, ErrorText(folder.status()));
  }
  if (arguments.Has("--fetch") || arguments.IsOn("--summary"))
    request->mutable_options()->clear_async_mode();
  const bool waits =
      arguments.IsOn("--wait") || arguments.IsOn("--summary") || arguments.Has("--fetch");
  if (waits) CatchInterrupt();
  const std::string& id = request->id();
  Answers answers = ArmEverywhere(**fleet, *request, arguments.IsOn("--require-all"));
  if (waits) return Follow(arguments, **fleet, {id, std::move(answers), &request->selector()});
  const Outcome outcome = Merge(id, answers, &request->selector());
  const ExitCode code = PrintOutcome(arguments, outcome, Goal::kArmed);
  if (!arguments.json() && !IsSettled(outcome.capture)) {
    PrintLine("To see the result: " + (*fleet)->command_prefix() + " wait " + id);
  }
  return code;
}

}  // namespace npud
