#include "common/dyno/config_text.h"

#include <set>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/api/option_text.h"

namespace npud::dyno {
namespace {

using request::OptionSet;

struct Key {
  const char* key;
  const char* option;
};

constexpr char kLogFile[] = "ACTIVITIES_LOG_FILE";
constexpr int64_t kDynosProcessLimit = 3;
constexpr size_t kMaxKeyWarnings = 16;

// In the order in which dyno sends them.
constexpr Key kTorchNpuKeys[] = {
    {kLogFile, "log_file"},
    {"PROFILE_START_STEP", "start_step"},
    {"ACTIVITIES_ITERATIONS", "iterations"},
    {"PROFILE_RECORD_SHAPES", "record_shapes"},
    {"PROFILE_PROFILE_MEMORY", "profile_memory"},
    {"PROFILE_WITH_STACK", "with_stack"},
    {"PROFILE_WITH_FLOPS", "with_flops"},
    {"PROFILE_WITH_MODULES", "with_modules"},
    {"PROFILE_ACTIVITIES", "activities"},
    {"PROFILE_ANALYSE", "analyse"},
    {"PROFILE_ASYNC_MODE", "async_mode"},
    {"PROFILE_PROFILER_LEVEL", "profiler_level"},
    {"PROFILE_AIC_METRICS", "aic_metrics"},
    {"PROFILE_L2_CACHE", "l2_cache"},
    {"PROFILE_OP_ATTR", "op_attr"},
    {"PROFILE_MSPROF_TX", "msprof_tx"},
    {"PROFILE_GC_DETECT_THRESHOLD", "gc_detect_threshold"},
    {"PROFILE_DATA_SIMPLIFICATION", "data_simplification"},
    {"PROFILE_EXPORT_TYPE", "export_type"},
    {"PROFILE_HOST_SYS", "host_sys"},
    {"PROFILE_SYS_IO", "sys_io"},
    {"PROFILE_SYS_INTERCONNECTION", "sys_interconnection"},
    {"PROFILE_MSTX_DOMAIN_INCLUDE", "mstx_domain_include"},
    {"PROFILE_MSTX_DOMAIN_EXCLUDE", "mstx_domain_exclude"},
    {"WARMUP_ITERATIONS", "warmup"},
};
constexpr Key kKinetoKeys[] = {
    {kLogFile, "log_file"},
    {"PROFILE_START_TIME", "profile_start_time"},
    {"ACTIVITIES_DURATION_MSECS", "duration_ms"},
    {"PROFILE_START_ITERATION", "start_step"},
    {"PROFILE_START_ITERATION_ROUNDUP", "start_roundup"},
    {"ACTIVITIES_ITERATIONS", "iterations"},
    {"ACTIVITIES_WARMUP_ITERATIONS", "warmup"},
    {"PROFILE_REPORT_INPUT_SHAPES", "record_shapes"},
    {"PROFILE_PROFILE_MEMORY", "profile_memory"},
    {"PROFILE_MEMORY", "memory_snapshot"},
    {"PROFILE_WITH_STACK", "with_stack"},
    {"PROFILE_WITH_FLOPS", "with_flops"},
    {"PROFILE_WITH_MODULES", "with_modules"},
};
constexpr Key kMonitorKeys[] = {
    {"NPU_MONITOR_START", "npu_monitor_start"},
    {"NPU_MONITOR_STOP", "npu_monitor_stop"},
    {"REPORT_INTERVAL_S", "report_interval_s"},
    {"DURATION", "duration"},
    {"MSPTI_ACTIVITY_KIND", "mspti_activity_kind"},
    {"NPU_MONITOR_LOG_FILE", "log_file"},
    {"NPU_MONITOR_EXPORT_TYPE", "export_type"},
    {"JSONL_ROTATE_LOG_LINES", "json_rotate_log_lines"},
    {"JSONL_ROTATE_LOG_FILES", "json_rotate_log_files"},
    {"NPU_MONITOR_FILTER", "filter"},
};

using Entries = std::map<std::string, std::string>;

absl::StatusOr<Entries> SplitEntries(const std::string& text) {
  Entries entries;
  for (const std::string& line : SplitList(text, '\n')) {
    if (line.starts_with('#')) continue;
    const size_t equals = line.find('=');
    if (equals == std::string::npos) return Invalid(IsNot(line, "a KEY=VALUE line").text);
    entries[absl::AsciiStrToUpper(Trim(line.substr(0, equals)))] = Trim(line.substr(equals + 1));
  }
  return entries;
}

std::string Take(Entries& entries, const char* key) {
  const auto entry = entries.extract(key);
  return entry.empty() ? "" : entry.mapped();
}

absl::Status TakeOptions(Entries& entries, std::span<const Key> keys, OptionSet& options) {
  for (const auto& [key, option] : keys) {
    const std::string text = Take(entries, key);
    const bool is_path = std::string_view(option) == "log_file";
    if (text.empty() || (text == "None" && !is_path)) continue;
    if (const auto set = options.Set(option, text); !set.ok()) return Invalid(set.error(), key);
  }
  return absl::OkStatus();
}

absl::Status TakeNputrace(Entries& entries, OptionSet& options, OptionSet& selector) {
  entries.erase("PROFILE_START_ITERATION");
  const std::string ranks = Take(entries, "PROFILE_RANK_LIST");
  if (Lower(Take(entries, "PROFILE_IS_RANK")) == "true") {
    const auto set = selector.Set("rank_list", ranks);
    if (!set.ok()) return Invalid(set.error(), "PROFILE_RANK_LIST");
  }
  if (Lower(Take(entries, "PROFILE_MSTX")) == "true") entries["PROFILE_MSPROF_TX"] = "true";
  absl::Status status = TakeOptions(entries, kTorchNpuKeys, options);
  if (!status.ok() || options.Integer("start_step") < 0) return status;
  // torch_npu's warm-up begins at the start step.
  return ToStatus(options.Set(
      "start_step", absl::StrCat(options.Integer("start_step") + options.Integer("warmup"))));
}

absl::Status TakeGputrace(Entries& entries, OptionSet& options) {
  entries.erase("PROFILE_MEMORY_DURATION_MSECS");
  const std::string path = Take(entries, kLogFile);
  absl::Status status = TakeOptions(entries, kKinetoKeys, options);
  status.Update(ToStatus(
      request::SetTracePath(options, path.empty() ? "/tmp/libkineto_activities.json" : path),
      kLogFile));
  if (options.Integer("start_step") == 0) options.Erase("start_step");
  if (!options.Has("iterations") && !options.Has("duration_ms")) {
    status.Update(ToStatus(options.Set("duration_ms", "500")));
  }
  return status;
}

// Collects lines, and the first value that cannot be one.
class Writer {
 public:
  // `unwanted` holds the characters that the reader would misread, beyond those that all would.
  Writer(OptionSet options, const char* reader, const char* unwanted)
      : options_(std::move(options)), reader_(reader), unwanted_(std::string("\n\r=") + unwanted) {}

  void Line(const char* key, const std::string& text, const char* option = "") {
    used_.insert(option);
    const size_t odd = text.find_first_of(unwanted_);
    if (odd != std::string::npos || Trim(text) != text) {
      const std::string what = odd != std::string::npos ? "'" + Printable(text.substr(odd, 1)) + "'"
                                                        : "a space at either end";
      status_.Update(absl::FailedPreconditionError(
          absl::StrCat(reader_, " does not accept ", what, " in ", request::FlagOf(option),
                       "; remove it, or run the job with npushim")));
    }
    absl::StrAppend(&config_.text, config_.text.empty() ? "" : "\n", key, "=", text);
  }

  // The option's value, else its default, else `absent`.
  std::string Value(const char* option, const char* absent) const {
    const std::string text = options_.Text(option);
    if (!text.empty()) return text;
    return request::Find(options_.table(), option)->kind == request::Kind::kSwitch ? "false"
                                                                                   : absent;
  }

  void Skip(std::initializer_list<const char*> options) {
    used_.insert(options.begin(), options.end());
  }

  absl::StatusOr<Config> Finish() {
    if (!status_.ok()) return status_;
    for (const auto& [name, items] : options_.values()) {
      if (used_.contains(name)) continue;
      config_.warnings.push_back(
          absl::StrCat(request::FlagOf(name), " is ignored: ", reader_, " has no such option"));
    }
    return config_;
  }

 private:
  OptionSet options_;
  const char* reader_;
  std::string unwanted_;
  std::set<std::string> used_;
  Config config_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<Request> ReadCall(const Call& call) {
  auto entries = SplitEntries(call.config);
  if (!entries.ok()) return entries.status();
  entries->erase("REQUEST_TRACE_ID");
  Request parsed;
  absl::Status status;
  if (entries->contains("NPU_MONITOR_START") || entries->contains("NPU_MONITOR_STOP")) {
    OptionSet options(request::MonitorTable());
    status = TakeOptions(*entries, kMonitorKeys, options);
    Store(options, parsed.monitor.emplace());
  } else {
    OptionSet options(request::TraceTable());
    OptionSet selector(request::SelectorTable());
    const bool is_nputrace =
        entries->contains("PROFILE_START_STEP") || entries->contains("PROFILE_ACTIVITIES");
    status =
        is_nputrace ? TakeNputrace(*entries, options, selector) : TakeGputrace(*entries, options);
    Store(options, *parsed.trace.mutable_options());
    v1::Selector& chosen = *parsed.trace.mutable_selector();
    Store(selector, chosen);
    chosen.mutable_pids()->Add(call.pids.begin(), call.pids.end());
    chosen.set_job_id(call.job_id);
    // msMonitor's limit counts pollers, each of which serves all the ranks of its host.
    if (call.process_limit && !(is_nputrace && call.process_limit == kDynosProcessLimit)) {
      chosen.set_process_limit(*call.process_limit);
    }
  }
  if (!status.ok()) return status;
  for (const auto& [key, text] : *entries) {
    if (parsed.warnings.size() == kMaxKeyWarnings) break;
    parsed.warnings.push_back(Printable(key.substr(0, 100)) + " is ignored: npud has no such key");
  }
  return parsed;
}

absl::StatusOr<Config> ForKineto(const OptionSet& options) {
  if (options.Has("iterations") ? options.Has("profile_start_time") : options.Has("start_step")) {
    return absl::FailedPreconditionError(
        "PyTorch without npushim starts and stops either by steps or by time; give --start-step "
        "with --iterations, or --profile-start-time with --duration-ms");
  }
  // It copies the path into the trace without escaping it.
  Writer writer(options, "PyTorch without npushim", "#\"\\");
  writer.Line(kLogFile, options.Text("log_file") + "/" + options.Text("trace_name"), "log_file");
  writer.Skip({"trace_name", "timeout_s", "max_duration_s"});
  for (const auto& [key, option] : std::span(kKinetoKeys).subspan(1)) {
    if (options.Has(option)) writer.Line(key, options.Text(option), option);
  }
  if (options.Has("iterations") && !options.Has("start_step")) {
    writer.Line("PROFILE_START_ITERATION", "0");
    if (!options.Has("start_roundup")) writer.Line("PROFILE_START_ITERATION_ROUNDUP", "1");
  }
  if (options.IsOn("memory_snapshot") && options.Has("duration_ms")) {
    writer.Line("PROFILE_MEMORY_DURATION_MSECS", options.Text("duration_ms"));
  }
  if (options.Text("activities") == "CPU") {
    writer.Line("ACTIVITY_TYPES", "cpu_op,user_annotation,cpu_instant_event,python_function",
                "activities");
  }
  return writer.Finish();
}

absl::StatusOr<Config> ForTorchNpu(const OptionSet& options, const v1::Selector& selector,
                                   int64_t known_step) {
  if (!options.Has("iterations") || options.Has("profile_start_time")) {
    return absl::FailedPreconditionError(
        "msMonitor's plugin cannot capture by time; use --iterations, or run the job with npushim");
  }
  const int64_t start =
      options.Has("start_step") ? options.Integer("start_step") - options.Integer("warmup") : -1;
  if (start >= 0 && start < known_step) {
    return absl::FailedPreconditionError(
        absl::StrCat("step ", start, " has passed (the job was last at step ", known_step,
                     "); use --start-step -1 for the next step"));
  }
  Writer writer(options, "msMonitor's plugin", "");
  for (const auto& [key, option] : kTorchNpuKeys) {
    const std::string_view name = option;
    std::string text = name == "start_step" ? absl::StrCat(start) : writer.Value(option, "None");
    if (name == "aic_metrics" && !options.Has("aic_metrics")) {
      text = request::CountsAiCore(options) ? "PipeUtilization" : "AiCoreNone";
    }
    writer.Line(key, text, option);
  }
  const auto& ranks = selector.rank_list();
  writer.Line("PROFILE_IS_RANK", ranks.empty() ? "false" : "true");
  writer.Line("PROFILE_RANK_LIST", ranks.empty() ? "None" : absl::StrJoin(ranks, ","));
  writer.Skip({"timeout_s", "max_duration_s"});
  auto config = writer.Finish();
  if (config.ok() && !ranks.empty() && options.IsOn("analyse") && !options.IsOn("async_mode")) {
    config->warnings.emplace_back(
        "--analyse is ignored: with --rank-list, msMonitor's plugin parses only if --async-mode is "
        "also given");
  }
  return config;
}

absl::StatusOr<Config> ForMonitor(const OptionSet& options) {
  Writer writer(options, "msMonitor's plugin", "");
  for (const auto& [key, option] : kMonitorKeys) writer.Line(key, writer.Value(option, ""), option);
  return writer.Finish();
}

}  // namespace npud::dyno
