#pragma once

#include <string>
#include <vector>

#include "client/shell/command.h"

namespace npud {

// Parses `words`, then runs the command that they name, or prints help or a usage error.
// Every command that is not local also takes `connection_flags`.
ExitCode RunCommandLine(const std::vector<Command>& commands,
                        const std::vector<Flag>& connection_flags,
                        const std::vector<std::string>& words);

}  // namespace npud
