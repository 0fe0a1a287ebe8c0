#include "client/capture/start.h"
#include "client/commands/commands.h"
#include "client/fetch/download.h"
#include "client/flags/trace_flags.h"
#include "client/views/capture_output.h"
#include "common/api/capture_state.h"

namespace npud {

std::vector<Flag> StartFlags() {
  return {{"--wait", "", "Wait until the traces are written and checked"},
          {"--fetch", "DIR", "Wait, then download the files to this folder"},
          {"--summary", "", "Wait, then show a breakdown of the step time"},
          {"--require-all", "", "Capture only if every rank on every host can take part"},
          {"--id", "ID",
           "Id for the capture; repeating the command with the same id does not capture again"}};
}

CommandResult RunCapture(const Arguments& arguments) {
  auto request = RequestFromFlags(arguments);
  if (!request.ok()) return request.status();
  const auto fleet = OpenFleet(arguments);
  if (!fleet.ok()) return fleet.status();
  (*fleet)->Narrow(*request->mutable_selector());
  if (arguments.Has("--fetch")) {
    const auto folder = DownloadFolder::Open(arguments.Get("--fetch"));
    if (!folder.ok()) return folder.status();
  }
  const bool needs_files = arguments.Has("--fetch") || arguments.IsOn("--summary");
  if (needs_files) request->mutable_options()->clear_async_mode();
  const bool waits = needs_files || arguments.IsOn("--wait") || arguments.Has("--steps-of");
  if (waits) CatchInterrupt();
  if (arguments.Has("--steps-of")) return RunCaptureByStepsOf(arguments, **fleet, *request);
  const std::string& id = request->id();
  auto [replies, status] = StartCapture(**fleet, *request, arguments.IsOn("--require-all"));
  if (!status.ok()) PrintNotice("--require-all: " + ErrorText(status));
  if (waits)
    return WaitAndReport(arguments, **fleet, {id, std::move(replies), &request->selector()});
  (*fleet)->KeepConnections(false);
  const Outcome outcome = Merge(id, replies, &request->selector());
  const ExitCode code = ReportOutcome(arguments, outcome, Goal::kArmed);
  if (!arguments.json() && !IsSettled(outcome.capture))
    PrintLine("To see the result: " + CommandPrefix(arguments) + " wait " + id);
  return code;
}

Command NputraceCommand() {
  return {
      "nputrace", "Capture a profile from running jobs",
      StartFlags() +
          std::vector<Flag>{{"--steps-of", "ROLE",
                             "Capture all roles during the selected steps of this role", "When"}} +
          TraceFlags() + RuleFlags(),
      "  npuctl nputrace --start-step 10 --iterations 2\n"
      "  npuctl nputrace --iterations 3 --rank-list 0-3 --record-shapes --wait\n"
      "  npuctl nputrace --iterations 2 --profiler-level Level1 --analyse --log-file /tmp/out\n"
      "  npuctl nputrace --duration-ms 500 --pids 4242\n"
      "  npuctl nputrace --steps-of driver --iterations 1 --summary\n"
      "  npuctl nputrace --when-slower 1.5 --iterations 2\n"
      "  npuctl nputrace --certs-dir certs --slurm-job 4242 --iterations 2 --fetch traces",
      [](const Arguments& arguments) -> CommandResult {
        const auto is_given = [&](const Flag& flag) { return arguments.Has(flag.name); };
        if (std::ranges::none_of(RuleFlags(), is_given)) return RunCapture(arguments);
        if (arguments.Has("--steps-of"))
          return Invalid("this flag cannot be used with a rule (--when-slower or --every)",
                         "--steps-of");
        return RunAddRule(arguments);
      }};
}

}  // namespace npud
