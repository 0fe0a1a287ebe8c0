#include "common/request/tables.h"

#include "npud/v1/defaults.h"

namespace npud::request {
namespace {

// The defaults that npud.proto gives.
namespace trace = defaults::TraceOptions;
namespace monitor = defaults::MonitorOptions;

constexpr char kWindow[] = "When";
constexpr char kTargets[] = "Which processes (default: every rank)";
constexpr char kContent[] = "What to record";
constexpr char kAscend[] = "Ascend";
constexpr char kOutput[] = "Output and limits";
constexpr char kMonitor[] = "Options";
constexpr char kSchedule[] = "Schedule";

constexpr double kYearSeconds = 365.0 * 24 * 3600;
constexpr double kMaxPathBytes = 3800;  // Leaves room below PATH_MAX for the trace's own name.

}  // namespace

// clang-format off
const Table& TraceTable() {
  static const Table& table = *new Table{
      {"start_step", Kind::kInteger, kWindow, "First step to capture, from 0; -1 is the next", trace::start_step, -1, 1e15},
      {"iterations", Kind::kInteger, kWindow, "Steps to capture", "", 1, 1e9},
      {"warmup", Kind::kInteger, kWindow, "Steps before the first in which the profiler warms up", "0", 0, 1e9},
      {"start_roundup", Kind::kInteger, kWindow, "Start at the next multiple of this", trace::start_roundup, 1, 1e9},
      {"duration_ms", Kind::kInteger, kWindow, "Capture by the clock instead of by steps", "", 1, 1e10},
      {"profile_start_time", Kind::kInteger, kWindow, "Start at this time, in ms since the epoch", "0", 0, 9e12},

      {"activities", Kind::kChoiceList, kContent, "Framework side, accelerator side", "CPU,NPU", 0, 0, "CPU, NPU"},
      {"record_shapes", Kind::kSwitch, kContent, "Shapes and types of operator inputs"},
      {"profile_memory", Kind::kSwitch, kContent, "Operator memory"},
      {"memory_snapshot", Kind::kSwitch, kContent, "A CUDA memory snapshot, in PyTorch without the shim"},
      {"with_stack", Kind::kSwitch, kContent, "Python stacks"},
      {"with_flops", Kind::kSwitch, kContent, "Floating-point operation counts"},
      {"with_modules", Kind::kSwitch, kContent, "Module hierarchy"},

      {"profiler_level", Kind::kChoice, kAscend, "Detail", trace::profiler_level, 0, 0, "Level_none, Level0, Level1, Level2"},
      {"aic_metrics", Kind::kChoice, kAscend, "AI Core counters; PipeUtilization from Level1", "", 0, 0,
       "AiCoreNone, PipeUtilization, ArithmeticUtilization, Memory, MemoryL0, "
       "ResourceConflictRatio, MemoryUB, L2Cache, MemoryAccess"},
      {"l2_cache", Kind::kSwitch, kAscend, "L2 cache counters"},
      {"op_attr", Kind::kSwitch, kAscend, "Operator attributes"},
      {"msprof_tx", Kind::kSwitch, kAscend, "mstx markers"},
      {"mstx_domain_include", Kind::kTextList, kAscend, "Only these mstx domains; needs --msprof-tx", "", 0, 2048},
      {"mstx_domain_exclude", Kind::kTextList, kAscend, "All mstx domains but these; needs --msprof-tx", "", 0, 2048},
      {"gc_detect_threshold", Kind::kNumber, kAscend, "Record garbage collections over this many ms", "", 0, 1e9},
      {"host_sys", Kind::kChoiceList, kAscend, "Host data", "", 0, 0, "cpu, mem, disk, network, osrt"},
      {"sys_io", Kind::kSwitch, kAscend, "NIC and RoCE data"},
      {"sys_interconnection", Kind::kSwitch, kAscend, "HCCS, PCIe and inter-chip bandwidth"},
      {"analyse", Kind::kSwitch, kAscend, "Run the vendor's parser after the capture"},
      {"async_mode", Kind::kSwitch, kAscend, "Do not wait for the parser"},
      {"data_simplification", Kind::kBool, kAscend, "Delete intermediate data after parsing", trace::data_simplification},
      {"export_type", Kind::kChoice, kAscend, "What the parser writes", trace::export_type, 0, 0, "Text, Db"},

      {"log_file", Kind::kText, kOutput, "Output folder, relative to the job's own", trace::log_file, 1, kMaxPathBytes},
      {"trace_name", Kind::kText, kOutput, "A PyTorch trace's file name; _<pid> goes before .json", "", 1, 200},
      {"storage_limit_mb", Kind::kMegabytes, kOutput, "End early at this size for a rank, as in 500MB", "", 1, 4e9},
      {"max_duration_s", Kind::kSeconds, kOutput, "End early after recording for this long", trace::max_duration_s, 0.001, kYearSeconds},
      {"max_pause_s", Kind::kSeconds, kOutput, "End early, so that the profiler holds up a rank for about this long", "", 0.01, kYearSeconds},
      {"timeout_s", Kind::kSeconds, kOutput, "End this long after the request; else after 10m with no step", "", 0.001, kYearSeconds},
  };
  return table;
}

const Table& SelectorTable() {
  static const Table& table = *new Table{
      {"rank_list", Kind::kRanges, kTargets, "Ranks, as in 0-3,8"},
      {"pids", Kind::kRanges, kTargets, "Processes; a launcher stands for its ranks"},
      {"exact_pids", Kind::kSwitch, kTargets, "Take each of --pids as it is, and not the ranks that it stands for"},
      {"role", Kind::kTextList, kTargets, "Roles, as 'npuctl status' names them", "", 0, 2048},
      {"job", Kind::kText, kTargets, "A job, as 'npuctl status' names it", "", 0, 2048},
      {"job_id", Kind::kInteger, kTargets, "A job, by its scheduler's id", "", 0, 1e18},
      {"process_limit", Kind::kInteger, kTargets, "At most this many processes on a host", "", 1, 1e10},
  };
  return table;
}

const Table& MonitorTable() {
  static const Table& table = *new Table{
      {"npu_monitor_start", Kind::kSwitch, kMonitor, "Start the monitor"},
      {"npu_monitor_stop", Kind::kSwitch, kMonitor, "Stop it; with neither, a running one is changed"},
      {"report_interval_s", Kind::kInteger, kMonitor, "Seconds between reports; 0 leaves it", monitor::report_interval_s, 0, 4294967295},
      {"duration", Kind::kNumber, kMonitor, "Seconds to run; 0 is no limit", "0", 0, 1e9},
      {"mspti_activity_kind", Kind::kChoiceList, kMonitor, "What to record", "Marker", 0, 0,
       "Marker, Kernel, API, Hccl, Memory, MemSet, MemCpy, Communication, AclAPI, NodeAPI, RuntimeAPI"},
      {"log_file", Kind::kText, kMonitor, "Output folder; without one, records go to the daemon", "", 0, kMaxPathBytes},
      {"export_type", Kind::kChoice, kMonitor, "What is written there", monitor::export_type, 0, 0, "DB, Jsonl"},
      {"json_rotate_log_lines", Kind::kInteger, kMonitor, "Lines in a Jsonl file", "", 100, 500000},
      {"json_rotate_log_files", Kind::kInteger, kMonitor, "Jsonl files kept: 2 or more, or -1 for all", "", -1, 2147483647},
      {"filter", Kind::kText, kMonitor, "Only these names, as in Kernel:Mul,Add;Marker:fwd", "", 0, 1024},
  };
  return table;
}

const Table& ScheduleTable() {
  static const Table& table = *new Table{
      {"skip_first", Kind::kInteger, kSchedule, "Steps before the first cycle", "", 0, 1e15},
      {"wait", Kind::kInteger, kSchedule, "Idle steps at the start of each cycle", "0", 0, 1e9},
      {"active", Kind::kInteger, kSchedule, "Steps captured in each cycle; the same as --iterations", "", 1, 1e9},
      {"repeat", Kind::kInteger, kSchedule, "Cycles; 0 goes on until the job ends", "1", 0, 1e6},
      {"skip_first_wait", Kind::kSwitch, kSchedule, "Leave out the first cycle's wait"},
  };
  return table;
}
// clang-format on

}  // namespace npud::request
