// Reads npuctl's command line by the commands' lists of flags. What a word means follows from its
// place, so a value or a positional argument always arrives as it was typed.
#pragma once

#include "client/shell/command.h"

namespace npud {

struct CommandLine {
  const Command* command = nullptr;  // A command or a group; null if the words name neither.
  Arguments arguments;               // Read to the end even after a mistake, to find --json.
  absl::Status status;               // The first mistake, as INVALID_ARGUMENT.
};

// `connection_flags` may stand before any command, and after one that is not local.
CommandLine ParseCommandLine(const std::vector<Command>& commands,
                             const std::vector<Flag>& connection_flags, Row words);

// Parses `words`, then runs the command that they name, or prints help or an error.
ExitCode RunCommandLine(const std::vector<Command>& commands,
                        const std::vector<Flag>& connection_flags, const Row& words);

}  // namespace npud
