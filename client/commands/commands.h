// Each has a file of its name in this folder.
#pragma once

#include "client/shell/command.h"

namespace npud {

std::vector<Command> AnalyzeCommands();
Command CancelCommand();
Command CapturesCommand();
std::vector<Command> CertsCommands();
Command DoctorCommand();
Command FetchCommand();
Command GputraceCommand();
Command NpuMonitorCommand();
Command NputraceCommand();
Command ParseCommand();
Command RulesCommand();
Command RunCommand();
Command StacksCommand();
Command StatusCommand();
Command TopCommand();
Command VersionCommand();
Command WaitCommand();

}  // namespace npud
