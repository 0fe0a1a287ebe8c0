#include "client/trace_flags.h"

#include "proto/option_text.h"
#include "proto/validate.h"

namespace npud {
namespace {

struct TraceFlag {
  const char* field;
  const char* value_name;
  const char* help;  // The values of an enum are added from the schema.
  const char* group;
};

constexpr char kWindow[] = "When";
constexpr char kTargets[] = "Which processes (default: every rank)";
constexpr char kContent[] = "What to record";
constexpr char kAscend[] = "Ascend";
constexpr char kOutput[] = "Output and limits";

constexpr TraceFlag kTraceFlags[] = {
    {"start_step", "N", "First step to capture, counted from 0 (-1, the next one)", kWindow},
    {"iterations", "N", "Steps to capture", kWindow},
    {"warmup", "N", "Steps before the first in which the profiler warms up (0)", kWindow},
    {"duration_ms", "MS", "Capture by the clock instead of by steps", kWindow},
    {"profile_start_time", "MS", "Start at this time, in milliseconds since the epoch", kWindow},

    {"rank_list", "LIST", "Ranks, as in 0-3,8", kTargets},
    {"pids", "LIST", "Processes; a launcher stands for its ranks", kTargets},
    {"job", "KEY", "A job, as 'npuctl status' names it", kTargets},
    {"job_id", "N", "A job, by its scheduler's id", kTargets},
    {"process_limit", "N", "At most this many processes on a host", kTargets},

    {"activities", "LIST", "Framework side, accelerator side (both)", kContent},
    {"record_shapes", "", "Shapes and types of operator inputs", kContent},
    {"profile_memory", "", "Operator memory", kContent},
    {"with_stack", "", "Python stacks", kContent},
    {"with_flops", "", "Floating-point operation counts", kContent},
    {"with_modules", "", "Module hierarchy", kContent},

    {"profiler_level", "LEVEL", "Detail (Level0)", kAscend},
    {"aic_metrics", "NAME", "AI Core counters (PipeUtilization from Level1)", kAscend},
    {"l2_cache", "", "L2 cache counters", kAscend},
    {"op_attr", "", "Operator attributes", kAscend},
    {"msprof_tx", "", "mstx markers", kAscend},
    {"mstx_domain_include", "LIST", "Only these mstx domains; needs --msprof-tx", kAscend},
    {"mstx_domain_exclude", "LIST", "All mstx domains but these; needs --msprof-tx", kAscend},
    {"gc_detect_threshold", "MS", "Record garbage collections longer than this", kAscend},
    {"host_sys", "LIST", "Host data", kAscend},
    {"sys_io", "", "NIC and RoCE data", kAscend},
    {"sys_interconnection", "", "HCCS, PCIe and inter-chip bandwidth", kAscend},
    {"analyse", "", "Run the vendor's parser after the capture", kAscend},
    {"async_mode", "", "Let --wait return before the parser ends", kAscend},
    {"data_simplification", "BOOL", "Delete intermediate data after parsing (true)", kAscend},
    {"export_type", "TYPE", "What the parser writes (Text)", kAscend},

    {"log_file", "DIR", "Output folder, relative to the job's own (profiling_result)", kOutput},
    {"storage_limit_mb", "SIZE", "End early at this size for a rank, as in 500MB", kOutput},
    {"max_duration_s", "TIME", "End early after recording for this long (5m)", kOutput},
    {"timeout_s", "TIME", "End this long after the request (after 10m with no step)", kOutput},
};

}  // namespace

std::vector<Flag> TraceFlags() {
  std::vector<Flag> flags;
  for (const TraceFlag& flag : kTraceFlags) {
    const auto* field = v1::TraceOptions::descriptor()->FindFieldByName(flag.field);
    const std::string values = field != nullptr ? AllowedValues(*field) : "";
    flags.push_back({FlagName(flag.field), flag.value_name,
                     flag.help + (values.empty() ? "" : ": " + values), flag.group});
  }
  return flags;
}

absl::StatusOr<v1::StartCaptureRequest> RequestFromFlags(const Arguments& arguments) {
  v1::StartCaptureRequest request;
  for (const TraceFlag& flag : kTraceFlags) {
    if (!arguments.Has(FlagName(flag.field))) continue;
    const std::string text = arguments.Get(FlagName(flag.field));
    const absl::Status status = v1::Selector::descriptor()->FindFieldByName(flag.field) != nullptr
                                    ? SetFromText(*request.mutable_selector(), flag.field, text)
                                    : SetFromText(*request.mutable_options(), flag.field, text);
    if (!status.ok()) return status;
  }
  // The daemon gets the request as typed, so that its record holds the warnings too.
  v1::StartCaptureRequest checked = request;
  if (const auto warnings = Normalize(checked); !warnings.ok()) return warnings.status();
  *request.mutable_selector() = checked.selector();
  return request;
}

}  // namespace npud
