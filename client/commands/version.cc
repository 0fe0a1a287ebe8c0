#include <nlohmann/json.hpp>

#include "client/commands/commands.h"
#include "client/connect/fleet.h"

namespace npud {
namespace {

ExitCode RunVersion(const Arguments& arguments) {
  const auto fleet = Fleet::Open(arguments);
  if (!fleet.ok()) return FailToOpen(arguments, fleet.status());
  const auto replies = (*fleet)->AskAll<v1::Version>(&DaemonConnection::Version);
  Json json = {{"version", NPUD_VERSION}, {"daemons", Json::array()}};
  std::map<std::string, std::vector<std::string>> hosts_of_version;
  for (const auto& [typed_host, reply] : replies) {
    if (!reply.ok()) continue;
    const std::string host = typed_host.empty() ? reply->host() : typed_host;
    json["daemons"].push_back(
        {{"host", host}, {"program", reply->program()}, {"version", reply->version()}});
    hosts_of_version[reply->program() + " " + reply->version()].push_back(host);
  }
  if (!arguments.json()) {
    PrintLine("npuctl " NPUD_VERSION);
    for (const auto& [version, hosts] : hosts_of_version) {
      PrintLine(version + " on " + FoldHosts(hosts));
    }
  }
  const ExitCode code = ReportErrors(ErrorsOf(replies), replies.size(), &json);
  if (arguments.json()) PrintJson(json);
  return code;
}

}  // namespace

Command VersionCommand() {
  return {
      "version", "Show the versions of npuctl and the daemons", {}, "  npuctl version", RunVersion};
}

}  // namespace npud
