#include <absl/time/time.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "client/capture/capture_output.h"
#include "client/commands/commands.h"

namespace npud {
namespace {

// Oldest first.
std::vector<v1::Capture> MergeLists(const std::vector<HostReply<v1::CaptureList>>& lists) {
  std::map<std::string, std::vector<HostReply<v1::Capture>>> parts_of_id;
  Row ids;  // In the daemons' order, which holds for captures of the same millisecond.
  for (const auto& [host, list] : lists) {
    if (!list.ok()) continue;
    for (const v1::Capture& part : list->captures()) {
      if (!parts_of_id.contains(part.id())) ids.push_back(part.id());
      parts_of_id[part.id()].push_back({host, part});
    }
  }
  std::vector<v1::Capture> captures;
  for (const std::string& id : ids) captures.push_back(Merge(id, parts_of_id[id], nullptr).capture);
  std::stable_sort(captures.begin(), captures.end(), [](const auto& a, const auto& b) {
    return a.created_unix_ms() < b.created_unix_ms();
  });
  return captures;
}

// It is not known for a capture that a restarted daemon has rebuilt from its ranks' reports.
std::string AskedAt(const v1::Capture& capture) {
  if (!capture.has_created_unix_ms()) return "";
  return absl::FormatTime("%F %T", absl::FromUnixMillis(capture.created_unix_ms()),
                          absl::LocalTimeZone());
}

ExitCode RunCaptures(const Arguments& arguments) {
  const auto fleet = Fleet::Open(arguments);
  if (!fleet.ok()) return FailToOpen(arguments, fleet.status());
  const auto lists = (*fleet)->AskAll<v1::CaptureList>(&DaemonConnection::List);
  Json json = {{"captures", Json::array()}};
  std::vector<Row> rows = {{"ID", "ASKED AT", "BY", "STATE", "RANKS", "WHY"}};
  for (const v1::Capture& capture : MergeLists(lists)) {
    json["captures"].push_back(CaptureAsJson(capture));
    rows.push_back({capture.id(), AskedAt(capture), capture.requester(), StateLabel(capture),
                    ProgressLine(capture), capture.reason()});
  }
  const ExitCode code = ReportErrors(ErrorsOf(lists), lists.size(), &json);
  if (arguments.json()) {
    PrintJson(json);
  } else if (rows.size() > 1) {
    PrintTable(rows);
  } else if (code == kSucceeded) {
    PrintLine("No captures yet.");
  }
  return code;
}

}  // namespace

Command CapturesCommand() {
  return {"captures", "List recent captures", {}, "  npuctl captures --json", RunCaptures};
}

}  // namespace npud
