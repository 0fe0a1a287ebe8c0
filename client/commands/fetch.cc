#include <absl/strings/str_cat.h>

#include "client/commands/commands.h"
#include "client/shell/progress.h"

namespace npud {
namespace {

constexpr size_t kMaxFailureLines = 16;

FetchResult FetchWithProgress(const Arguments& arguments, Fleet& fleet, const std::string& id,
                              const std::string& path) {
  ProgressDisplay display(arguments.json() ? stderr : stdout);
  return Fetch(fleet, id, path, [&](const FetchProgress& now) {
    display.Show(
        absl::StrCat("Fetching: ", now.ranks_done.load(), " of ", Counted(now.ranks, "rank")),
        ", " + FormatBytes(now.bytes_done) + " of " + FormatBytes(now.bytes));
  });
}

CommandResult RunFetch(const Arguments& arguments) {
  if (arguments.Get("--output").empty())
    return Invalid("specify the output folder with --output DIR");
  const auto fleet = OpenFleet(arguments);
  if (!fleet.ok()) return fleet.status();
  const std::string id = ResolveId(**fleet, arguments.Get("id"));
  const auto [result, code] = FetchAndReport(arguments, **fleet, id, arguments.Get("--output"));
  if (arguments.json()) PrintJson(result.manifest);
  return code;
}

}  // namespace

std::pair<FetchResult, ExitCode> FetchAndReport(const Arguments& arguments, Fleet& fleet,
                                                const std::string& id, const std::string& path,
                                                const std::vector<HostError>& printed) {
  const FetchResult result = FetchWithProgress(arguments, fleet, id, path);
  const auto& [manifest, paths, failures, bytes, errors, manifest_written, gaps] = result;
  const size_t shown = std::min(failures.size(), kMaxFailureLines);
  for (size_t i = 0; i < shown; ++i) PrintNotice(failures[i]);
  if (shown < failures.size())
    PrintNotice(
        absl::StrCat("and ", failures.size() - shown, " more; the manifest lists all failures"));
  for (const std::string& line : gaps.lines) PrintNotice(line);
  const Row printed_lines = DescribeErrors(printed);
  for (const std::string& line : DescribeErrors(errors)) {
    if (std::ranges::count(printed_lines, line) == 0) PrintNotice(line);
  }
  const int64_t ranks = std::ssize(paths) + std::ssize(failures) + gaps.rank_count;
  if (ranks == 0) {
    const bool none_reached = !errors.empty() && CountUnreachable(errors) == errors.size();
    return {result, none_reached ? kUnreachable : kFailed};
  }
  if (!manifest_written.ok()) PrintNotice(ErrorText(manifest_written));
  if (!arguments.json()) {
    PrintLine(absl::StrCat("Fetched ", paths.size(), " of ", Counted(ranks, "rank"), " (",
                           FormatBytes(bytes), ") to ", path));
  }
  if (failures.empty() && errors.empty() && manifest_written.ok()) {
    return {result, gaps.any ? kPartial : kSucceeded};
  }
  const char* purpose = failures.empty() && manifest_written.ok()
                            ? "if the hosts with errors have files, fetch them later: "
                            : "to resume the download: ";
  PrintNotice(purpose + CommandPrefix(arguments) + " fetch " + ShellQuote(manifest["id"]) +
              " --output " + ShellQuote(path));
  return {result, paths.empty() ? kFailed : kPartial};
}

Command FetchCommand() {
  return {"fetch",
          "Download the files of a capture from every host; run it again to resume",
          {{"id", "ID", "Capture id (default: the newest capture)"},
           {"--output", "DIR", "Folder for the downloaded files"}},
          "  npuctl fetch 3fa2c81b07 --output traces --certs-dir certs --hostfile hosts",
          RunFetch};
}

}  // namespace npud
