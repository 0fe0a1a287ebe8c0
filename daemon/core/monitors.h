// npu-monitor and a profiler cannot share a device, so each is refused while the other runs.
#pragma once

#include "daemon/core/process_registry.h"

namespace npud {

std::vector<const Process*> RunningMonitors(const ProcessRegistry& processes);
bool IsMonitored(const Process& process, const std::vector<const Process*>& monitors);
absl::Status RelayToMonitor(const Process& plugin, const request::OptionSet& options,
                            const ProcessRegistry& processes);

}  // namespace npud
