#pragma once

#include <string>
#include <vector>

#include "client/shell/command.h"

namespace npud {

// Parses `words`, then runs the command that they name, or prints help or a usage error.
ExitCode RunCommandLine(const std::vector<Command>& commands,
                        const std::vector<std::string>& words);

}  // namespace npud
