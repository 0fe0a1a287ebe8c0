#include "client/capture/start.h"
#include "client/commands/commands.h"
#include "client/views/capture_output.h"

namespace npud {
namespace {

ExitCode RunCancel(const Arguments& arguments, Fleet& fleet) {
  const std::string id = ResolveId(fleet, arguments.Get("id"));
  const auto replies = CancelCapture(fleet, id);
  if (arguments.Has("id")) {
    if (const auto code = RunCancelRule(arguments, fleet, id)) return *code;
  }
  const Outcome outcome = Merge(id, replies, nullptr);
  if (outcome.capture.state() == v1::DONE)
    PrintNotice("the capture finished before it could be cancelled");
  return ReportOutcome(arguments, outcome, Goal::kStopped);
}

}  // namespace

Command CancelCommand() {
  return {"cancel",
          "Cancel a capture or a rule; a capture keeps the data recorded so far",
          {{"id", "ID", "Id of the capture or rule (default: the newest capture)"}},
          "  npuctl cancel 3fa2c81b07",
          WithFleet(RunCancel)};
}

}  // namespace npud
