#include "client/commands/commands.h"
#include "client/views/capture_output.h"

namespace npud {
namespace {

ExitCode RunCaptures(const Arguments& arguments, Fleet& fleet) {
  const auto lists = fleet.AskAll(&DaemonConnection::List);
  Json json = {{"captures", Json::array()}};
  std::vector<Row> rows = {{"ID", "ASKED AT", "BY", "STATE", "RANKS", "WHY"}};
  for (const v1::Capture& capture : MergeLists(lists)) {
    json["captures"].push_back(CaptureAsJson(capture));
    // It is not known if a restarted daemon has rebuilt the capture from an older shim's reports.
    const auto asked_at =
        capture.has_created_unix_ms() ? FormatLocalTime(capture.created_unix_ms()) : "";
    rows.push_back({capture.id(), asked_at, capture.requester(), StateLabel(capture),
                    ProgressLine(capture), capture.reason()});
  }
  return PrintResult(arguments, json, FormatTable(rows), ErrorsOf(lists), fleet.size(),
                     "No captures yet.");
}

}  // namespace

Command CapturesCommand() {
  return {
      "captures", "List recent captures", {}, "  npuctl captures --json", WithFleet(RunCaptures)};
}

}  // namespace npud
