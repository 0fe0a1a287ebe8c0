// Profiles a whole run with CANN's msprof.
#pragma once

#include "client/run/results.h"

namespace npud {

// On PATH, or where CANN installs it. Empty if there is none.
std::string FindMsprof();
// Prints a warning for each option that msprof lacks.
absl::StatusOr<Row> MsprofCommand(const RunSettings& settings, const Row& job, bool must_exist);
// The result has one rank for each PROF_* folder that `command` makes.
absl::StatusOr<RunResult> RunWithMsprof(const RunSettings& settings, const Row& command);

}  // namespace npud
