#include "common/request/trace.h"

namespace npud::request {
namespace {

void EraseDefaults(OptionSet& options) {
  for (const Option& option : options.table()) {
    const bool is_switch = option.kind == Kind::kSwitch;
    if (options.Text(option.name) == (is_switch ? "false" : option.fallback)) {
      options.Erase(option.name);
    }
  }
  if (!CountsAiCore(options) && options.Text("aic_metrics") == "AiCoreNone") {
    options.Erase("aic_metrics");
  }
}

Expected<void> CheckWindow(const OptionSet& options, Length length) {
  if (length == Length::kRequired && !options.Has("iterations") && !options.Has("duration_ms")) {
    return Problem{"specify how much to capture with --iterations N or --duration-ms MS"};
  }
  for (const char* other : {"profile_start_time", "start_roundup"}) {
    if (options.Has("start_step") && options.Has(other)) {
      return Problem{"--start-step and " + FlagOf(other) + " both set the start; give one of them"};
    }
  }
  if (options.Has("start_roundup") && options.Has("profile_start_time")) {
    return Problem{"--start-roundup and --profile-start-time both set the start; give one of them"};
  }
  if (options.Has("start_step") && options.Integer("warmup") > options.Integer("start_step")) {
    return Problem{
        "--warmup runs before --start-step, so --warmup cannot be larger than --start-step"};
  }
  if (options.Number("duration_ms") > options.Number("max_duration_s") * 1000) {
    return Problem{"--duration-ms " + options.Text("duration_ms") + " is over the limit of " +
                   options.Text("max_duration_s") + " s; shorten it, or raise --max-duration"};
  }
  return {};
}

}  // namespace

Expected<Warnings> NormalizeTrace(OptionSet& options, Length length) {
  Warnings warnings;
  if (options.Has("iterations") && options.Has("duration_ms")) {
    warnings.emplace_back("--duration-ms is ignored, because --iterations is given");
    options.Erase("duration_ms");
  }
  if (options.IsOn("async_mode") && !options.IsOn("analyse")) {
    warnings.emplace_back("--async-mode has no effect without --analyse");
    options.Erase("async_mode");
  }
  EraseDefaults(options);
  const std::string name = options.Text("trace_name");
  if (name.find('/') != std::string::npos || name == "." || name == "..") {
    return Problem{"--trace-name takes only a file name; specify the folder with --log-file"};
  }
  if (const auto window = CheckWindow(options, length); !window.ok()) return window.problem();
  return warnings;
}

std::vector<std::pair<std::string, std::string>> ForJob(const OptionSet& options) {
  std::vector<std::pair<std::string, std::string>> fields;
  for (const Option& option : options.table()) {
    const std::string name = option.name;
    if (options.Has(name)) {
      for (const std::string& item : options.values().at(name)) fields.emplace_back(name, item);
    } else if (name == "log_file" || name == "max_duration_s") {
      fields.emplace_back(name, option.fallback);
    }
  }
  return fields;
}

bool CountsAiCore(const OptionSet& options) {
  return options.Text("profiler_level") == "Level1" || options.Text("profiler_level") == "Level2";
}

Expected<void> CheckMonitor(const OptionSet& options) {
  const std::string files = options.Text("json_rotate_log_files");
  if (files != "0" && files != "1") return {};
  return Problem{"--json-rotate-log-files takes 2 or more, or -1"};
}

Expected<void> CheckId(std::string_view id) {
  constexpr char kAllowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";
  if (!id.empty() && id.size() <= 64 && id.find_first_not_of(kAllowed) == id.npos) return {};
  return Problem{"a capture id is 1 to 64 letters, digits, '-' or '_'"};
}

std::string FlagOf(const std::string& name) {
  const Option* option = Find(TraceTable(), name);
  return option != nullptr ? option->flag() : Option{name.c_str(), Kind::kText}.flag();
}

Expected<void> SetTracePath(OptionSet& options, const std::string& path) {
  const size_t name_at = path.rfind('/') + 1;
  const std::string folder = name_at == 0 ? "." : path.substr(0, name_at == 1 ? 1 : name_at - 1);
  auto set = options.Set("log_file", folder);
  if (!set.ok() || (name_at == path.size() && name_at > 0)) return set;
  return options.Set("trace_name", path.substr(name_at));
}

std::string TraceNameFor(const std::string& name, int64_t pid) {
  for (const char* suffix : {".pt.trace.json", ".json"}) {
    if (const size_t at = name.rfind(suffix); at != std::string::npos) {
      return name.substr(0, at) + "_" + std::to_string(pid) + name.substr(at);
    }
  }
  return name;
}

int64_t RoundUp(int64_t least, int64_t multiple) {
  return multiple > 1 ? (least + multiple - 1) / multiple * multiple : least;
}

}  // namespace npud::request
