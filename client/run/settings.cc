#include "client/run/settings.h"

#include <filesystem>

#include "client/flags/trace_flags.h"
#include "client/shell/output.h"
#include "common/request/schedule.h"

namespace npud {
namespace {

void SetKnownGood(request::OptionSet& options, const std::map<std::string, std::string>& values) {
  for (const auto& [name, text] : values) std::ignore = options.Set(name, text);
}

absl::StatusOr<RunMode> ChooseMode(const Arguments& arguments, bool prefers_whole) {
  const std::string mode = FoldWord(arguments.Get("--mode"));
  if (arguments.Has("--function") || mode == "function") {
    if (!mode.empty() && mode != "function")
      return Invalid("--function cannot be used with --mode; remove --mode");
    if (SplitList(arguments.Get("--function"), ':').size() == 2) return RunMode::kFunction;
    return Invalid(
        IsNot(arguments.Get("--function"), "module:name, such as model:Net.forward").text,
        "--function");
  }
  if (mode == "whole" || (mode.empty() && prefers_whole)) return RunMode::kWhole;
  if (mode == "loop" || mode.empty()) return RunMode::kLoop;
  return Invalid(IsNot(arguments.Get("--mode"), "one of loop, whole").text, "--mode");
}

// By the same rules as the shim will, so that a mistake is found before the job starts.
absl::Status CheckSettings(RunSettings settings) {
  if (settings.mode == RunMode::kWhole && !settings.uses_msprof) {
    for (const char* name :
         {"iterations", "start_step", "warmup", "skip_first", "wait", "active", "repeat"}) {
      if (settings.chosen.contains(name))
        return Invalid(
            request::FlagOf(name) +
            " counts steps, but --mode whole does not count steps; remove one of the two flags");
    }
  }
  if (settings.mode == RunMode::kFunction && settings.trace.Has("duration_ms")) {
    return Invalid("--function captures complete calls; use --iterations instead of --duration-ms");
  }
  const auto schedule = request::MakeSchedule(settings.schedule, settings.trace, 0);
  if (!schedule.ok()) return Invalid(schedule.error());
  return ToStatus(request::NormalizeTrace(settings.trace, request::Length::kOptional));
}

}  // namespace

RunSettings RunSettings::Defaults(RunMode mode) {
  RunSettings settings{.mode = mode};
  SetKnownGood(settings.trace, {{"profiler_level", "Level1"},
                                {"aic_metrics", "AiCoreNone"},
                                {"record_shapes", "true"},
                                {"analyse", "true"},
                                {"data_simplification", "false"}});
  if (mode != RunMode::kWhole)
    SetKnownGood(settings.trace, {{"iterations", mode == RunMode::kLoop ? "3" : "1"}});
  if (mode == RunMode::kLoop) SetKnownGood(settings.schedule, {{"skip_first", "1"}});
  return settings;
}

absl::StatusOr<RunSettings> RunSettings::FromFlags(const Arguments& arguments) {
  const auto typed = TraceFromFlags(arguments);
  if (!typed.ok()) return typed.status();
  const auto schedule = OptionsFromFlags(arguments, request::ScheduleTable());
  if (!schedule.ok()) return schedule.status();
  const auto backend = arguments.Choice("--backend", {"auto", "msprof"});
  if (!backend.ok()) return backend.status();
  const bool uses_msprof = *backend == "msprof";
  const bool has_steps = typed->trace.Has("iterations") || schedule->Has("active");
  const auto mode = ChooseMode(
      arguments, uses_msprof || (typed->dialect == request::Dialect::kWholeRun && !has_steps));
  if (!mode.ok()) return mode.status();
  if (uses_msprof && *mode != RunMode::kWhole)
    return Invalid("msprof always profiles the complete run; remove --mode and --function");

  RunSettings settings = Defaults(*mode);
  settings.uses_msprof = uses_msprof;
  settings.function = Trim(arguments.Get("--function"));
  if (schedule->Has("active") || typed->trace.Has("duration_ms"))
    settings.trace.Erase("iterations");
  if (typed->trace.Integer("start_step") >= 0) settings.schedule.Erase("skip_first");
  settings.trace.Override(typed->trace);
  settings.schedule.Override(*schedule);
  settings.selector = typed->selector;
  for (const auto* options : {&typed->trace, &*schedule, &typed->selector}) {
    for (const auto& [name, items] : options->values()) settings.chosen.insert(name);
  }
  for (const auto& [name, items] : typed->selector.values()) {
    if (name == "rank_list") continue;
    PrintWarning(request::FlagOf(name) +
                 " is ignored: 'npuctl run' profiles the job that it starts");
    settings.selector.Erase(name);
  }
  // The job's script may change its directory.
  std::error_code ignored;
  absl::Status status = ToStatus(
      settings.trace.Set(
          "log_file", std::filesystem::absolute(settings.trace.Text("log_file"), ignored).string()),
      "--log-file");
  status.Update(CheckSettings(settings));
  if (!status.ok()) return status;
  return settings;
}

const char* RunSettings::ModeName() const {
  return mode == RunMode::kLoop ? "loop" : mode == RunMode::kWhole ? "whole" : "function";
}

std::map<std::string, std::string> RunSettings::Listed() const {
  std::map<std::string, std::string> listed = {{"mode", ModeName()},
                                               {"backend", uses_msprof ? "msprof" : "auto"}};
  if (mode == RunMode::kFunction) listed["function"] = function;
  for (const auto* options : {&trace, &schedule, &selector}) {
    if (options == &schedule && mode == RunMode::kWhole) continue;
    for (const request::Option& option : options->table()) {
      const std::string text = options->Text(option.name);
      if (!text.empty() || option.kind == request::Kind::kSwitch)
        listed[option.flag().substr(2)] = text.empty() ? "false" : text;
    }
  }
  return listed;
}

}  // namespace npud
