#include "client/capture/capture_output.h"
#include "client/capture/trace_flags.h"
#include "client/commands/commands.h"
#include "common/api/option_text.h"

namespace npud {
namespace {

ExitCode RunNpuMonitor(const Arguments& arguments) {
  const auto typed = OptionsFromFlags(arguments, request::MonitorTable());
  const absl::Status valid = typed.ok() ? ToStatus(request::CheckMonitor(*typed)) : typed.status();
  if (!valid.ok()) return Fail(arguments, kUsage, ErrorText(valid));
  const auto fleet = Fleet::Open(arguments);
  if (!fleet.ok()) return FailToOpen(arguments, fleet.status());
  if (!typed->IsOn("npu_monitor_start") && !typed->IsOn("npu_monitor_stop")) {
    PrintNotice(
        "warning: the plugin takes all its settings anew; those not given go back to their "
        "defaults");
  }
  v1::MonitorOptions options;
  Store(*typed, options);
  const auto replies = (*fleet)->AskAll<v1::Capture>(
      [&](DaemonConnection& daemon) { return daemon.SetMonitor(options); });
  const v1::Selector everything;
  const ExitCode code = PrintOutcome(arguments, Merge("", replies, &everything), Goal::kArmed);
  if (code == kSucceeded && !arguments.json()) {
    PrintLine(
        "The plugin takes the request at its next poll; 'npuctl status' then shows whether it "
        "runs.");
  }
  return code;
}

}  // namespace

Command NpuMonitorCommand() {
  return {"npu-monitor", "Start, change or stop msMonitor's light monitor",
          FlagsOf(request::MonitorTable()),
          "  npuctl npu-monitor --npu-monitor-start --report-interval-s 30 --mspti-activity-kind "
          "Kernel\n"
          "  npuctl npu-monitor --npu-monitor-stop",
          RunNpuMonitor};
}

}  // namespace npud
