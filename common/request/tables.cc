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
      {"start_step", Kind::kInteger, kWindow, "First step to capture, counted from 0; -1 means the next step", trace::start_step, -1, 1e15},
      {"iterations", Kind::kInteger, kWindow, "Number of steps to capture", "", 1, 1e9},
      {"warmup", Kind::kInteger, kWindow, "Number of profiler warm-up steps before the first captured step", "0", 0, 1e9},
      {"start_roundup", Kind::kInteger, kWindow, "Start at the next step number that is a multiple of N", trace::start_roundup, 1, 1e9},
      {"duration_ms", Kind::kInteger, kWindow, "Capture for N milliseconds instead of a number of steps", "", 1, 1e10},
      {"profile_start_time", Kind::kInteger, kWindow, "Start at this Unix time, in milliseconds; 0 means no fixed time", "0", 0, 9e12},

      {"activities", Kind::kChoiceList, kContent, "Record the framework (CPU), the accelerator (NPU, also for a GPU), or both", "CPU,NPU", 0, 0, "CPU, NPU"},
      {"record_shapes", Kind::kSwitch, kContent, "Record the shapes and types of operator inputs"},
      {"profile_memory", Kind::kSwitch, kContent, "Record the memory that operators allocate"},
      {"memory_snapshot", Kind::kSwitch, kContent, "Record a CUDA memory snapshot; only for PyTorch jobs without npushim"},
      {"with_stack", Kind::kSwitch, kContent, "Record Python call stacks"},
      {"with_flops", Kind::kSwitch, kContent, "Record the number of floating-point operations"},
      {"with_modules", Kind::kSwitch, kContent, "Record the module hierarchy"},

      {"profiler_level", Kind::kChoice, kAscend, "Level of detail", trace::profiler_level, 0, 0, "Level_none, Level0, Level1, Level2"},
      {"aic_metrics", Kind::kChoice, kAscend, "AI Core counters to record. If not set, Level1 and Level2 record PipeUtilization", "", 0, 0,
       "AiCoreNone, PipeUtilization, ArithmeticUtilization, Memory, MemoryL0, "
       "ResourceConflictRatio, MemoryUB, L2Cache, MemoryAccess"},
      {"l2_cache", Kind::kSwitch, kAscend, "Record L2 cache counters"},
      {"op_attr", Kind::kSwitch, kAscend, "Record operator attributes"},
      {"msprof_tx", Kind::kSwitch, kAscend, "Record mstx markers"},
      {"mstx_domain_include", Kind::kTextList, kAscend, "Record only these mstx domains; requires --msprof-tx", "", 0, 2048},
      {"mstx_domain_exclude", Kind::kTextList, kAscend, "Record all mstx domains except these; requires --msprof-tx", "", 0, 2048},
      {"gc_detect_threshold", Kind::kNumber, kAscend, "Record garbage collections that take longer than N milliseconds", "", 0, 1e9},
      {"host_sys", Kind::kChoiceList, kAscend, "Host system data to record", "", 0, 0, "cpu, mem, disk, network, osrt"},
      {"sys_io", Kind::kSwitch, kAscend, "Record NIC and RoCE data"},
      {"sys_interconnection", Kind::kSwitch, kAscend, "Record HCCS, PCIe and inter-chip bandwidth"},
      {"analyse", Kind::kSwitch, kAscend, "Run the Ascend parser after the capture"},
      {"async_mode", Kind::kSwitch, kAscend, "Do not wait for the parser to finish"},
      {"data_simplification", Kind::kBool, kAscend, "Delete intermediate data after parsing", trace::data_simplification},
      {"export_type", Kind::kChoice, kAscend, "Output format of the parser", trace::export_type, 0, 0, "Text, Db"},

      {"log_file", Kind::kText, kOutput, "Output folder; a relative path starts from the job's working folder", trace::log_file, 1, kMaxPathBytes},
      {"trace_name", Kind::kText, kOutput, "File name of a PyTorch trace; _<pid> is inserted before .json", "", 1, 200},
      {"storage_limit_mb", Kind::kMegabytes, kOutput, "End early when the trace of a rank reaches this size, for example 500MB", "", 1, 4e9},
      {"max_duration_s", Kind::kSeconds, kOutput, "End early after recording for this long; a number without a unit is in seconds", trace::max_duration_s, 0.001, kYearSeconds},
      {"max_pause_s", Kind::kSeconds, kOutput, "End early if needed, so that stopping the profiler pauses a rank for about this long at most", "", 0.01, kYearSeconds},
      {"timeout_s", Kind::kSeconds, kOutput, "End the capture this long after the request (default: after 10m without a step)", "", 0.001, kYearSeconds},
  };
  return table;
}

const Table& SelectorTable() {
  static const Table& table = *new Table{
      {"rank_list", Kind::kRanges, kTargets, "Select these ranks, for example 0-3,8"},
      {"pids", Kind::kRanges, kTargets, "Select these processes; the pid of a launcher selects its ranks"},
      {"exact_pids", Kind::kSwitch, kTargets, "Select exactly the processes in --pids, not the ranks that they started"},
      {"role", Kind::kTextList, kTargets, "Select these roles, as shown by 'npuctl status'", "", 0, 2048},
      {"job", Kind::kText, kTargets, "Select this job, as shown by 'npuctl status'", "", 0, 2048},
      {"job_id", Kind::kInteger, kTargets, "Select the job with this scheduler job id", "", 0, 1e18},
      {"process_limit", Kind::kInteger, kTargets, "Select at most N processes on each host", "", 1, 1e10},
  };
  return table;
}

const Table& MonitorTable() {
  static const Table& table = *new Table{
      {"npu_monitor_start", Kind::kSwitch, kMonitor, "Start the monitor"},
      {"npu_monitor_stop", Kind::kSwitch, kMonitor, "Stop the monitor. Without start or stop, the command changes the settings of a running monitor"},
      {"report_interval_s", Kind::kInteger, kMonitor, "Seconds between reports; 0 keeps the current interval", monitor::report_interval_s, 0, 4294967295},
      {"duration", Kind::kNumber, kMonitor, "Seconds to run; 0 means no limit", "0", 0, 1e9},
      {"mspti_activity_kind", Kind::kChoiceList, kMonitor, "What to record", "Marker", 0, 0,
       "Marker, Kernel, API, Hccl, Memory, MemSet, MemCpy, Communication, AclAPI, NodeAPI, RuntimeAPI"},
      {"log_file", Kind::kText, kMonitor, "Output folder (default: send the records to the daemon)", "", 0, kMaxPathBytes},
      {"export_type", Kind::kChoice, kMonitor, "File format in the output folder", monitor::export_type, 0, 0, "DB, Jsonl"},
      {"json_rotate_log_lines", Kind::kInteger, kMonitor, "Maximum number of lines in each Jsonl file", "", 100, 500000},
      {"json_rotate_log_files", Kind::kInteger, kMonitor, "Number of Jsonl files to keep: 2 or more, or -1 to keep all", "", -1, 2147483647},
      {"filter", Kind::kText, kMonitor, "Record only these names, for example Kernel:Mul,Add;Marker:fwd", "", 0, 1024},
  };
  return table;
}

const Table& ScheduleTable() {
  static const Table& table = *new Table{
      {"skip_first", Kind::kInteger, kSchedule, "Number of steps to skip before the first cycle", "", 0, 1e15},
      {"wait", Kind::kInteger, kSchedule, "Number of steps to skip at the start of each cycle", "0", 0, 1e9},
      {"active", Kind::kInteger, kSchedule, "Number of steps to capture in each cycle; the same as --iterations", "", 1, 1e9},
      {"repeat", Kind::kInteger, kSchedule, "Number of cycles; 0 repeats until the job ends", "1", 0, 1e6},
      {"skip_first_wait", Kind::kSwitch, kSchedule, "Do not apply --wait to the first cycle"},
  };
  return table;
}
// clang-format on

}  // namespace npud::request
