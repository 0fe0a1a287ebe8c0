#include "client/capture_output.h"
#include "client/follow.h"
#include "client/trace_flags.h"
#include "proto/capture_state.h"
#include "proto/text.h"
#include "proto/validate.h"

namespace npud {
namespace {

ExitCode Run(const Arguments& arguments) {
  auto request = RequestFromFlags(arguments);
  if (!request.ok()) return Fail(arguments, kUsage, ErrorText(request.status()));
  const auto fleet = Fleet::Open(arguments);
  if (!fleet.ok()) return FailToOpen(arguments, fleet.status());
  const std::string id = NewCaptureId();
  request->set_id(id);

  if (arguments.IsOn("--wait")) CatchInterrupt();
  auto replies = (*fleet)->AskAll<v1::Capture>(
      [&](DaemonConnection& daemon) { return daemon.Start(*request); });
  if (arguments.IsOn("--wait")) {
    return Follow(arguments, **fleet, {id, std::move(replies), &request->selector()});
  }
  const Outcome outcome = Merge(id, replies, &request->selector());
  const ExitCode code = PrintOutcome(arguments, outcome, Goal::kArmed);
  if (!arguments.json() && !IsFinal(outcome.capture.state())) {
    PrintLine("To see the result: " + (*fleet)->command_prefix() + " wait " + id);
  }
  return code;
}

}  // namespace

Command NputraceCommand() {
  std::vector<Flag> flags = TraceFlags();
  flags.insert(flags.begin(), {"--wait", "", "Stay until the traces are written and checked"});
  return {"nputrace", "Capture a profile from running jobs", std::move(flags),
          "  npuctl nputrace --start-step 10 --iterations 2\n"
          "  npuctl nputrace --iterations 3 --rank-list 0-3 --record-shapes --wait\n"
          "  npuctl nputrace --iterations 2 --profiler-level Level1 --analyse --log-file /tmp/out\n"
          "  npuctl nputrace --duration-ms 500 --pids 4242",
          Run};
}

}  // namespace npud
