#include "client/commands/commands.h"
#include "client/flags/trace_flags.h"
#include "client/views/capture_output.h"
#include "common/api/option_text.h"

namespace npud {
namespace {

CommandResult RunNpuMonitor(const Arguments& arguments) {
  const auto typed = OptionsFromFlags(arguments, request::MonitorTable());
  const absl::Status valid = typed.ok() ? ToStatus(request::CheckMonitor(*typed)) : typed.status();
  if (!valid.ok()) return valid;
  const auto fleet = OpenFleet(arguments);
  if (!fleet.ok()) return fleet.status();
  if (!typed->IsOn("npu_monitor_start") && !typed->IsOn("npu_monitor_stop")) {
    PrintWarning(
        "the plugin replaces all of its settings; settings that you did not give return to their "
        "defaults");
  }
  v1::MonitorOptions options;
  Store(*typed, options);
  const auto replies = (*fleet)->AskAll(&DaemonConnection::SetMonitor, options);
  const v1::Selector everything;
  const ExitCode code = ReportOutcome(arguments, Merge("", replies, &everything), Goal::kArmed);
  if (code == kSucceeded && !arguments.json()) {
    PrintLine(
        "The plugin receives the request at its next poll; 'npuctl status' then shows whether the "
        "monitor is running.");
  }
  return code;
}

}  // namespace

Command NpuMonitorCommand() {
  return {"npu-monitor", "Start, change or stop msMonitor's lightweight monitor",
          FlagsOf(request::MonitorTable()),
          "  npuctl npu-monitor --npu-monitor-start --report-interval-s 30 --mspti-activity-kind "
          "Kernel\n"
          "  npuctl npu-monitor --npu-monitor-stop",
          RunNpuMonitor};
}

}  // namespace npud
