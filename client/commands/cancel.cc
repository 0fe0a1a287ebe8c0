#include "client/capture/capture_output.h"
#include "client/capture/rules.h"
#include "client/commands/commands.h"

namespace npud {
namespace {

ExitCode RunCancel(const Arguments& arguments) {
  const auto fleet = Fleet::Open(arguments);
  if (!fleet.ok()) return FailToOpen(arguments, fleet.status());
  const std::string id = ResolveId(**fleet, arguments.Get("id"));
  const auto replies =
      (*fleet)->AskAll<v1::Capture>([&](DaemonConnection& daemon) { return daemon.Cancel(id); });
  if (arguments.Has("id")) {
    if (const auto code = CancelRule(arguments, **fleet, id)) return *code;
  }
  const Outcome outcome = Merge(id, replies, nullptr);
  if (outcome.capture.state() == v1::DONE) PrintNotice("it was done before it could be cancelled");
  return PrintOutcome(arguments, outcome, Goal::kStopped);
}

}  // namespace

Command CancelCommand() {
  return {"cancel",
          "End a capture, keeping what it has recorded; or a rule",
          {{"id", "ID", "The capture (the newest), or the rule"}},
          "  npuctl cancel 3fa2c81b07",
          RunCancel};
}

}  // namespace npud
