#include "client/commands/commands.h"

namespace npud {
namespace {

ExitCode RunVersion(const Arguments& arguments, Fleet& fleet) {
  const auto replies = fleet.AskAll(&DaemonConnection::Version);
  Json json = {{"version", NPUD_VERSION}, {"daemons", Json::array()}};
  std::map<std::string, std::vector<std::string>> hosts_of_version;
  for (const auto& [typed_host, reply] : replies) {
    if (!reply.ok()) continue;
    const std::string host = typed_host.empty() ? reply->host() : typed_host;
    json["daemons"].push_back(
        {{"host", host}, {"program", reply->program()}, {"version", reply->version()}});
    hosts_of_version[reply->program() + " " + reply->version()].push_back(host);
  }
  Row lines = {"npuctl " NPUD_VERSION};
  for (const auto& [version, hosts] : hosts_of_version)
    lines.push_back(version + " on " + FoldHosts(hosts));
  return PrintResult(arguments, json, lines, ErrorsOf(replies), fleet.size());
}

}  // namespace

Command VersionCommand() {
  return {"version",
          "Show the versions of npuctl and the daemons",
          {},
          "  npuctl version",
          WithFleet(RunVersion)};
}

}  // namespace npud
