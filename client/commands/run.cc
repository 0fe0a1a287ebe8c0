#include <unistd.h>

#include <filesystem>

#include "client/commands/commands.h"
#include "client/flags/trace_flags.h"
#include "client/run/msprof.h"
#include "client/views/capture_output.h"

namespace npud {
namespace {

ExitCode ShowSettings(const Arguments& arguments, const RunSettings& settings, const Row& command) {
  Row quoted;
  for (const std::string& word : command) quoted.push_back(ShellQuote(word));
  std::vector<Row> rows = {{"SETTING", "VALUE"}, {"command", Join(quoted, " ")}};
  for (const auto& [name, value] : settings.Listed()) rows.push_back({name, value});
  PrintResult(arguments, {{"command", command}, {"settings", Json(settings.Listed())}},
              FormatTable(rows));
  return kSucceeded;
}

// The folder may hold earlier captures too. Of those, only cluster leaves out the older ones.
std::string NextCommand(const RunSettings& settings, const v1::Capture& capture) {
  const Row paths = TracePaths(capture);
  std::set<int64_t> ranks;
  for (const v1::RankResult& rank : capture.ranks()) {
    if (rank.has_path()) ranks.insert(rank.rank());
  }
  if (paths.empty()) return "";
  std::error_code error;
  const std::string folder = ShellQuote(settings.trace.Text("log_file"));
  const bool is_raw = std::filesystem::is_directory(paths[0], error) && !settings.uses_msprof &&
                      !settings.trace.IsOn("analyse");
  if (is_raw) return "npuctl parse " + folder;
  if (ranks.size() > 1) return "npuctl analyze cluster " + folder;
  return "npuctl analyze summary " + (paths.size() == 1 ? ShellQuote(paths[0]) : folder);
}

ExitCode ReportRun(const Arguments& arguments, const RunSettings& settings,
                   const RunResult& result) {
  const auto& [end, outcome] = result;
  // Standard output is the job's, but for the JSON.
  if (!arguments.json()) dup2(STDERR_FILENO, STDOUT_FILENO);
  PrintOutcome(arguments, outcome);
  if (arguments.json()) {
    Json json = OutcomeAsJson(outcome);
    json["exit_code"] = end.code;
    // One line, so that it can be told from the job's own output.
    std::printf("\n%s\n", JsonText(json, -1).c_str());
  } else if (const std::string next = NextCommand(settings, outcome.capture); !next.empty()) {
    PrintLine("Next: " + next);
  }
  return end.code != 0 ? ExitLike(end) : ExitCodeOf(outcome, Goal::kDone);
}

CommandResult RunRun(const Arguments& arguments) {
  const auto settings = RunSettings::FromFlags(arguments);
  if (!settings.ok()) return settings.status();
  auto command = CommandFor(arguments.job);
  if (!command.ok()) return command.status();
  if (const absl::Status status = CheckWritable(settings->trace.Text("log_file")); !status.ok())
    return Fail(arguments, kFailed, ErrorText(status) + "; choose another --log-file");
  const bool is_dry = arguments.IsOn("--dry-run");
  if (settings->uses_msprof) command = MsprofCommand(*settings, *command, /*must_exist=*/!is_dry);
  if (!command.ok()) return command.status();
  if (is_dry) return ShowSettings(arguments, *settings, *command);
  if (!settings->uses_msprof && !Trim(GetEnv("MS_PROFILER_OPTIONS")).empty())
    PrintWarning("MS_PROFILER_OPTIONS is set, so the job profiles itself and npuctl will not");
  const auto result = (settings->uses_msprof ? RunWithMsprof : RunWithShim)(*settings, *command);
  if (!result.ok()) return result.status();
  return ReportRun(arguments, *settings, *result);
}

}  // namespace

Command RunCommand() {
  const std::vector<Flag> flags = {
      {"--mode", "NAME",
       "What to capture: loop for some steps of a training loop, or whole for the complete run "
       "(default: loop)"},
      {"--function", "MODULE:NAME",
       "Capture calls of this function instead of steps (default: only its first call)"},
      {"--backend", "NAME",
       "Profiler to use: auto for the framework's profiler, or msprof (default: auto)"},
      {"--dry-run", "", "Print the settings without running the job"}};
  const RunSettings defaults = RunSettings::Defaults(RunMode::kLoop);
  return {.name = "run",
          .summary = "Run a job and profile it from its start, without a daemon",
          .flags = flags + TraceFlags(&defaults.trace) +
                   FlagsOf(request::ScheduleTable(), &defaults.schedule),
          .examples =
              "  npuctl run -- train.sh\n"
              "  npuctl run --skip-first 10 --active 2 --with-stack -- torchrun --nproc-per-node 8 "
              "train.py\n"
              "  npuctl run --mode whole -- python infer.py\n"
              "  npuctl run --function model:generate -- python -m serve\n"
              "  npuctl run --backend msprof -- python3 train.py",
          .run = RunRun,
          .takes_job = true,
          .is_local = true};
}

}  // namespace npud
