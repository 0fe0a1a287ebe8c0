#include "daemon/core/monitors.h"

#include <algorithm>

namespace npud {
namespace {

bool Serves(const Process& plugin, const Process& process) {
  // A shim may know more of its job's key than can be seen from outside.
  const std::string& rendezvous = plugin.facts.rendezvous;
  return plugin.identity.uid == process.identity.uid &&
         (plugin.job == process.job || plugin.identity.parent == process.identity.pid ||
          (!rendezvous.empty() && rendezvous == process.facts.rendezvous));
}

}  // namespace

std::vector<const Process*> RunningMonitors(const ProcessRegistry& processes) {
  std::vector<const Process*> plugins = processes.Plugins({.sees_all_jobs = true});
  std::erase_if(plugins, [](const Process* plugin) {
    return !plugin->link->features().plugin->MonitorState().running();
  });
  return plugins;
}

bool IsMonitored(const Process& process, const std::vector<const Process*>& monitors) {
  return std::any_of(monitors.begin(), monitors.end(),
                     [&](const Process* plugin) { return Serves(*plugin, process); });
}

absl::Status RelayToMonitor(const Process& plugin, const request::OptionSet& options,
                            const ProcessRegistry& processes) {
  for (const Process* process : processes.VisibleTo({.uid = plugin.identity.uid})) {
    if (!options.IsOn("npu_monitor_stop") && !process->capture_id.empty() &&
        Serves(plugin, *process)) {
      return absl::FailedPreconditionError(
          "capture " + process->capture_id +
          " is in progress in this job; wait for it, or cancel it");
    }
  }
  return plugin.link->features().plugin->SetMonitor(options);
}

}  // namespace npud
