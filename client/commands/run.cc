#include <unistd.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "client/capture/capture_output.h"
#include "client/capture/trace_flags.h"
#include "client/commands/commands.h"
#include "client/run/job.h"
#include "client/run/msprof.h"
#include "client/run/results.h"

namespace npud {
namespace {

ExitCode ShowSettings(const Arguments& arguments, const RunSettings& settings, const Row& command) {
  Row quoted;
  for (const std::string& word : command) quoted.push_back(ShellQuote(word));
  std::vector<Row> rows = {{"SETTING", "VALUE"}, {"command", Join(quoted, " ")}};
  for (const auto& [name, value] : settings.Listed()) rows.push_back({name, value});
  if (arguments.json()) {
    PrintJson({{"command", command}, {"settings", Json(settings.Listed())}});
  } else {
    PrintTable(rows);
  }
  return kSucceeded;
}

// The folder may hold earlier captures too. Of those, only cluster leaves out the older ones.
std::string NextCommand(const RunSettings& settings, const v1::Capture& capture) {
  Row paths;
  std::set<int64_t> ranks;
  for (const v1::RankResult& rank : capture.ranks()) {
    if (!rank.has_path()) continue;
    paths.push_back(rank.path());
    ranks.insert(rank.rank());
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

ExitCode ReportRun(const Arguments& arguments, const RunSettings& settings, const Outcome& outcome,
                   const JobEnd& end) {
  if (arguments.json()) {
    Json json = OutcomeAsJson(outcome);
    json["exit_code"] = end.code;
    // One line, so that it can be told from the job's own output.
    std::printf("\n%s\n", json.dump(-1, ' ', false, Json::error_handler_t::replace).c_str());
  } else {
    dup2(STDERR_FILENO, STDOUT_FILENO);
    PrintOutcome(arguments, outcome, Goal::kDone);
    if (const std::string next = NextCommand(settings, outcome.capture); !next.empty())
      PrintLine("Next: " + next);
  }
  return end.code != 0 ? EndAs(end) : ExitCodeOf(outcome, Goal::kDone);
}

ExitCode RunUnderMsprof(const Arguments& arguments, const RunSettings& settings, const Row& job) {
  const auto command = MsprofCommand(settings, job, /*must_exist=*/!arguments.IsOn("--dry-run"));
  if (!command.ok())
    return Fail(arguments, IsInvalidArgument(command.status()) ? kUsage : kFailed,
                ErrorText(command.status()));
  if (arguments.IsOn("--dry-run")) return ShowSettings(arguments, settings, *command);
  const std::set<std::string> earlier = MsprofFolders(settings);
  const auto end = RunJob(*command, {});
  if (!end.ok()) return Fail(arguments, kFailed, ErrorText(end.status()));
  return ReportRun(arguments, settings, CheckMsprofOutput(settings, earlier), *end);
}

ExitCode RunUnderShim(const Arguments& arguments, const RunSettings& settings, const Row& job) {
  if (arguments.IsOn("--dry-run")) return ShowSettings(arguments, settings, job);
  if (!Trim(Variable("MS_PROFILER_OPTIONS")).empty()) {
    PrintNotice(
        "warning: MS_PROFILER_OPTIONS is set, so the job profiles itself and npuctl will not");
  }
  Outcome outcome;
  absl::StatusOr<JobEnd> end;
  {
    const RunResults results(settings);
    end = results.ok() ? RunJob(job, results.ForJob())
                       : absl::InternalError("cannot make a temporary folder; set TMPDIR");
    if (!end.ok()) return Fail(arguments, kFailed, ErrorText(end.status()));
    outcome = results.Collect(end->code);
  }
  return ReportRun(arguments, settings, outcome, *end);
}

ExitCode RunRun(const Arguments& arguments) {
  const auto settings = RunSettings::FromFlags(arguments);
  if (!settings.ok()) return Fail(arguments, kUsage, ErrorText(settings.status()));
  const auto job = CommandFor(arguments.job);
  if (!job.ok()) return Fail(arguments, kUsage, ErrorText(job.status()));
  if (const std::string error = WhyNotWritable(settings->trace.Text("log_file")); !error.empty()) {
    return Fail(arguments, kFailed, error + "; choose another --log-file");
  }
  return settings->uses_msprof ? RunUnderMsprof(arguments, *settings, *job)
                               : RunUnderShim(arguments, *settings, *job);
}

}  // namespace

Command RunCommand() {
  std::vector<Flag> flags = {
      {"--mode", "NAME", "loop: some steps of a training loop (the default); whole: the whole run"},
      {"--function", "MODULE:NAME", "Capture calls of this function (the first one)"},
      {"--backend", "NAME", "auto: the framework's profiler (the default); or msprof"},
      {"--dry-run", "", "Print the settings, and run nothing"}};
  const RunSettings defaults = RunSettings::Defaults(RunMode::kLoop);
  for (Flag& flag : TraceFlags(&defaults.trace)) flags.push_back(std::move(flag));
  for (Flag& flag : FlagsOf(request::ScheduleTable(), &defaults.schedule))
    flags.push_back(std::move(flag));
  return {.name = "run",
          .summary = "Run a job and profile it from its start, with no daemon",
          .flags = std::move(flags),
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
