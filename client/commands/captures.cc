#include <absl/time/time.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "client/capture/capture_output.h"
#include "client/commands/commands.h"

namespace npud {
namespace {

// It is not known if a restarted daemon has rebuilt the capture from an older shim's reports.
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
