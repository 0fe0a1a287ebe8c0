#include "client/capture_output.h"

namespace npud {
namespace {

ExitCode RunCancel(const Arguments& arguments) {
  const auto fleet = Fleet::Open(arguments);
  if (!fleet.ok()) return FailToOpen(arguments, fleet.status());
  const std::string id = ResolveId(**fleet, arguments.Get("id"));
  const auto replies =
      (*fleet)->AskAll<v1::Capture>([&](DaemonConnection& daemon) { return daemon.Cancel(id); });
  return PrintOutcome(arguments, Merge(id, replies, nullptr), Goal::kStopped);
}

}  // namespace

Command CancelCommand() {
  return {"cancel",
          "End a capture; what it has recorded is kept",
          {{"id", "ID", "The capture (the newest)"}},
          "  npuctl cancel 3fa2c81b07",
          RunCancel};
}

}  // namespace npud
