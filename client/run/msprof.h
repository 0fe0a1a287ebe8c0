// Profiles a whole run with CANN's msprof.
#pragma once

#include "client/capture/outcome.h"
#include "client/run/settings.h"

namespace npud {

// On PATH, or where CANN installs it. Empty if there is none.
std::string FindMsprof();
// Prints a warning for each option that msprof lacks.
absl::StatusOr<Row> MsprofCommand(const RunSettings& settings, const Row& job, bool must_exist);
std::set<std::string> MsprofFolders(const RunSettings& settings);
// One rank for each PROF_* folder that is not among `earlier`.
Outcome CheckMsprofOutput(const RunSettings& settings, const std::set<std::string>& earlier);

}  // namespace npud
