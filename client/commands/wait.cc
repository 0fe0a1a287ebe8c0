#include <csignal>
#include <filesystem>

#include "client/commands/commands.h"
#include "client/shell/progress.h"
#include "client/views/analysis_output.h"
#include "client/views/capture_output.h"
#include "common/api/capture_state.h"

namespace npud {
namespace {

std::atomic<bool> interrupted = false;

Outcome FollowWithProgress(const Arguments& arguments, Fleet& fleet, FollowOptions options) {
  ProgressDisplay display(arguments.json() ? stderr : stdout);
  return Follow(fleet, std::move(options), [&](const Progress& progress) {
    if (interrupted) return false;
    if (!progress.by_state.empty())
      display.Show("Capture " + progress.id + ": " + ProgressLine(progress));
    return true;
  });
}

absl::StatusOr<analysis::Report> SummarizeTraces(const Row& paths) {
  if (paths.empty()) return absl::NotFoundError("there is no trace");
  for (const std::string& path : paths) {
    if (std::error_code ignored; !std::filesystem::exists(path, ignored))
      return absl::NotFoundError(path + " is not on this host; add --fetch DIR");
  }
  return RunAnalysis([&] { return analysis::Summarize({paths}, ""); });
}

// Acts on --fetch and --summary, and adds their results to `json`. Returns whether both worked.
bool FetchAndSummarize(const Arguments& arguments, Fleet& fleet, const Outcome& outcome,
                       Json& json) {
  const v1::Capture& capture = outcome.capture;
  std::signal(SIGINT, SIG_DFL);
  bool succeeded = true;
  Row paths = TracePaths(capture);
  if (arguments.Has("--fetch")) {
    const auto [fetched, code] =
        FetchAndReport(arguments, fleet, capture.id(), arguments.Get("--fetch"), outcome.errors);
    json["fetched"] = fetched.manifest;
    paths = fetched.paths;
    succeeded = code == kSucceeded;
  }
  if (!arguments.IsOn("--summary")) return succeeded;
  absl::Status unchanged;
  if (!arguments.Has("--fetch")) {
    for (const v1::RankResult& rank : capture.ranks()) unchanged.Update(CheckNotReplaced(rank));
  }
  const auto report = unchanged.ok() ? SummarizeTraces(paths) : unchanged;
  json["summary"] =
      report.ok() ? ReportAsJson(*report) : Json{{"error", ErrorText(report.status())}};
  if (!report.ok()) {
    PrintNotice("no summary: " + ErrorText(report.status()));
  } else if (!arguments.json()) {
    PrintLine("");
    PrintReport(*report);
  }
  return succeeded && report.ok();
}

CommandResult RunWait(const Arguments& arguments) {
  FollowOptions options;
  if (arguments.Has("--timeout")) {
    const auto seconds = ParseSeconds(arguments.Get("--timeout"));
    if (!seconds.ok()) return Invalid(seconds.error(), "--timeout");
    options.timeout_s = *seconds;
  }
  const auto fleet = OpenFleet(arguments);
  if (!fleet.ok()) return fleet.status();
  options.id = ResolveId(**fleet, arguments.Get("id"));
  CatchInterrupt();
  return WaitAndReport(arguments, **fleet, std::move(options));
}

}  // namespace

void CatchInterrupt() {
  struct sigaction action {};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESTART | SA_RESETHAND;
  sigaction(SIGINT, &action, nullptr);
}

bool WasInterrupted() { return interrupted; }

ExitCode WaitAndReport(const Arguments& arguments, Fleet& fleet, FollowOptions options) {
  const Outcome outcome = FollowWithProgress(arguments, fleet, std::move(options));
  const v1::Capture& capture = outcome.capture;
  PrintOutcome(arguments, outcome);
  Json json = arguments.json() ? OutcomeAsJson(outcome) : Json();
  ExitCode code = ExitCodeOf(outcome, Goal::kDone);
  if (!interrupted && !capture.ranks().empty() &&
      !FetchAndSummarize(arguments, fleet, outcome, json)) {
    if (code == kSucceeded) code = kPartial;
  }
  if (arguments.json()) PrintJson(json);
  const auto goes_on = [&](auto& rank) {
    return !IsFinal(rank.state()) && !outcome.IsUnknowable(rank);
  };
  if (std::ranges::any_of(capture.ranks(), goes_on)) {
    const std::string id = ShellQuote(capture.id());
    PrintNotice(outcome.errors.empty() ? "the capture continues"
                                       : "the capture may still be running");
    PrintNotice("  to wait for it: " + CommandPrefix(arguments) + " wait " + id);
    PrintNotice("  to cancel it:   " + CommandPrefix(arguments) + " cancel " + id);
  }
  return interrupted ? kInterrupted : code;
}

Command WaitCommand() {
  return {"wait",
          "Wait for a capture to end, and show its result",
          {{"id", "ID", "The id of the capture (default: the newest)"},
           {"--timeout", "TIME", "Stop waiting after this time. The capture continues"},
           {"--fetch", "DIR", "Then download its files to this folder"},
           {"--summary", "", "Then show a breakdown of the step time"}},
          "  npuctl wait\n"
          "  npuctl wait 3fa2c81b07 --timeout 2m",
          RunWait};
}

}  // namespace npud
