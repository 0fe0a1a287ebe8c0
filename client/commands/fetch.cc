#include "client/fetch/fetch.h"
#include "client/commands/commands.h"

#include <nlohmann/json.hpp>

#include "client/capture/outcome.h"

namespace npud {
namespace {

ExitCode RunFetch(const Arguments& arguments) {
  if (arguments.Get("--output").empty())
    return Fail(arguments, kUsage, "say where to write, with --output DIR");
  const auto fleet = Fleet::Open(arguments);
  if (!fleet.ok()) return FailToOpen(arguments, fleet.status());
  Json report;
  const ExitCode code = Fetch(arguments, **fleet, ResolveId(**fleet, arguments.Get("id")),
                              arguments.Get("--output"), report);
  if (arguments.json()) PrintJson(report);
  return code;
}

}  // namespace

Command FetchCommand() {
  return {"fetch",
          "Bring a capture's files from every host; repeat it to resume",
          {{"id", "ID", "The capture (the newest)"}, {"--output", "DIR", "Where to put them"}},
          "  npuctl fetch 3fa2c81b07 --output traces --certs-dir certs --hostfile hosts",
          RunFetch};
}

}  // namespace npud
