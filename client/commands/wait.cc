#include "client/capture/follow.h"
#include "client/capture/outcome.h"
#include "client/commands/commands.h"
#include "common/api/status.h"

namespace npud {
namespace {

ExitCode RunWait(const Arguments& arguments) {
  FollowOptions options;
  if (arguments.Has("--timeout")) {
    const auto seconds = ParseSeconds(arguments.Get("--timeout"));
    if (!seconds.ok()) return Fail(arguments, kUsage, "--timeout: " + seconds.error());
    options.timeout_s = *seconds;
  }
  const auto fleet = Fleet::Open(arguments);
  if (!fleet.ok()) return FailToOpen(arguments, fleet.status());
  options.id = ResolveId(**fleet, arguments.Get("id"));
  CatchInterrupt();
  return Follow(arguments, **fleet, std::move(options));
}

}  // namespace

Command WaitCommand() {
  return {"wait",
          "Wait for a capture to end, and show its result",
          {{"id", "ID", "The capture (the newest)"},
           {"--timeout", "TIME", "Stop waiting after this long; the capture goes on"},
           {"--fetch", "DIR", "Then bring its files to this folder"},
           {"--summary", "", "Then show where the steps' time went"}},
          "  npuctl wait\n"
          "  npuctl wait 3fa2c81b07 --timeout 2m",
          RunWait};
}

}  // namespace npud
