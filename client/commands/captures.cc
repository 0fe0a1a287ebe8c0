#include "client/commands/commands.h"
#include "client/connect/hosts.h"
#include "client/views/capture_output.h"

namespace npud {
namespace {

std::string WhatItLacks(const Gaps& gaps) {
  if (!gaps.any) return "";
  Row hosts;
  for (const Gaps::Host& host : gaps.hosts) hosts.push_back(host.name);
  Row parts;
  if (std::ssize(gaps.ranks) == 1 && std::ssize(gaps.ranks.begin()->second) >= gaps.rank_count) {
    parts.push_back(NameRanks(gaps.ranks));
  } else if (gaps.rank_count > 0) {
    parts.push_back(Counted(gaps.rank_count, "rank"));
  }
  if (!hosts.empty()) parts.push_back(TruncateList(FoldHosts(hosts)));
  return "; lacks " + (parts.empty() ? "a host" : Join(parts, " on "));
}

ExitCode RunCaptures(const Arguments& arguments, Fleet& fleet) {
  const auto lists = fleet.AskAll(&DaemonConnection::List);
  Json json = {{"captures", Json::array()}};
  std::vector<Row> rows = {{"ID", "ASKED AT", "BY", "STATE", "RANKS", "WHY"}};
  for (const Outcome& outcome : MergeLists(lists)) {
    const v1::Capture& capture = outcome.capture;
    json["captures"].emplace_back(CaptureAsJson(capture)).update(GapsAsJson(outcome.gaps));
    // It is not known if a restarted daemon has rebuilt the capture from an older shim's reports.
    const auto asked_at =
        capture.has_created_unix_ms() ? FormatLocalTime(capture.created_unix_ms()) : "";
    rows.push_back({capture.id(), asked_at, capture.requester(), StateLabel(capture),
                    ProgressLine(ProgressOf({&capture})) + WhatItLacks(outcome.gaps),
                    capture.reason()});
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
