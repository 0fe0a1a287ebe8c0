// The flags that name daemons.
#pragma once

#include "client/connect/fleet.h"
#include "client/shell/command.h"

namespace npud {

std::vector<Flag> ConnectionFlags();

// The fleet lives until the process exits, since threads may still be watching its daemons then.
absl::StatusOr<Fleet*> OpenFleet(const Arguments& arguments);
// The function of a command that has nothing to check before it opens the fleet.
Command::Function WithFleet(ExitCode (*run)(const Arguments&, Fleet&));

// "npuctl", with the flags that reach the same daemons again.
std::string CommandPrefix(const Arguments& arguments);

}  // namespace npud
