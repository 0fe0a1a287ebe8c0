// 'npuctl nputrace --steps-of': one window of time on all roles, by the steps of one of them.
#include <absl/strings/str_cat.h>

#include "client/capture/by_steps_of.h"
#include "client/capture/start.h"
#include "client/commands/commands.h"

namespace npud {
namespace {

// The ranks record by the clock until they are told to finish. If npuctl dies, they stop at
// --max-duration as partial, and never as done.
void MakeOpenEnded(v1::TraceOptions& options) {
  options.clear_start_step();
  options.clear_iterations();
  options.set_duration_ms(std::llround(options.max_duration_s() * 1000));
  if (!options.has_timeout_s() || options.timeout_s() > options.max_duration_s())
    options.set_timeout_s(options.max_duration_s());
}

}  // namespace

CommandResult RunCaptureByStepsOf(const Arguments& arguments, Fleet& fleet,
                                  v1::StartCaptureRequest request) {
  const v1::TraceOptions asked = request.options();
  if (!asked.has_iterations() || asked.warmup() > 0 || asked.start_roundup() > 1 ||
      asked.has_profile_start_time())
    return Invalid(
        "this flag needs --iterations, and the only other timing flag that it allows is "
        "--start-step",
        "--steps-of");
  auto leader = StepLeader::Find(fleet, arguments.Get("--steps-of"), *request.mutable_selector());
  if (!leader.ok()) return leader.status();
  const std::string role = leader->process().role();
  const int64_t first = asked.start_step() < 0 ? leader->NextStepInReach() : asked.start_step();
  if (leader->HasBegun(first)) {
    return absl::FailedPreconditionError(
        absl::StrCat("step ", first, " of the ", role,
                     " has already begun; that process is at step ", leader->process().step()));
  }
  const std::string steps =
      absl::StrCat(asked.iterations() == 1 ? "step " : "steps ", first,
                   asked.iterations() == 1 ? "" : absl::StrCat("-", first + asked.iterations() - 1),
                   " of the ", role);
  MakeOpenEnded(*request.mutable_options());
  request.set_reason(steps);

  PrintNotice("waiting for " + steps);
  const auto began = std::chrono::steady_clock::now();
  const auto within = [](std::chrono::steady_clock::time_point since, double limit_s) {
    return !WasInterrupted() &&
           std::chrono::steady_clock::now() - since < std::chrono::duration<double>(limit_s);
  };
  absl::Status status = leader->Await(
      [&] { return leader->SecondsUntil(first) <= kLeadSeconds; },
      [&] { return within(began, asked.has_timeout_s() ? asked.timeout_s() : INFINITY); });
  if (WasInterrupted()) return kInterrupted;
  if (absl::IsCancelled(status))
    return absl::DeadlineExceededError("--timeout: the requested step did not begin in time");
  if (!status.ok()) return status;

  const auto started = std::chrono::steady_clock::now();
  const auto [replies, armed] = StartCapture(fleet, request, arguments.IsOn("--require-all"));
  if (!armed.ok()) PrintNotice("--require-all: " + ErrorText(armed));
  const bool is_armed = armed.ok() && ErrorsOf(replies).size() < replies.size();
  bool is_late = false;
  if (is_armed) {
    const auto goes_on = [&] { return within(started, request.options().timeout_s()); };
    status = leader->Await(
        [&] { return leader->HasBegun(first) || AreAllRecording(fleet, request.id()); }, goes_on);
    if (status.ok()) status = leader->Refresh();
    is_late = status.ok() && leader->HasBegun(first);
    PrintNotice("recording, from just before " + steps + " until just after");
    if (status.ok())
      status = leader->Await([&] { return leader->process().step() >= first + asked.iterations(); },
                             goes_on);
    fleet.AskAll(status.ok() ? &DaemonConnection::Finish : &DaemonConnection::CancelOwn,
                 request.id());
  }
  if (!status.ok()) {
    PrintNotice("the capture does not contain all of " + steps + ": " +
                (absl::IsCancelled(status) && !WasInterrupted()
                     ? "the steps took longer than --max-duration or --timeout"
                     : ErrorText(status)));
  }
  if (is_late) {
    PrintNotice("the capture may lack the start of " + steps +
                ", which began before all ranks were recording; capture again");
  }
  const ExitCode code =
      WaitAndReport(arguments, fleet, {request.id(), replies, &request.selector()});
  return code == kSucceeded && (is_late || !status.ok()) ? kPartial : code;
}

}  // namespace npud
