#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "client/command_line.h"

int main(int argc, char** argv) {
  using namespace npud;
  std::signal(SIGPIPE, SIG_IGN);
  std::vector<Command> commands = {
      NputraceCommand(), StatusCommand(),     TopCommand(),      StacksCommand(),
      WaitCommand(),     CancelCommand(),     CapturesCommand(), RulesCommand(),
      FetchCommand(),    RunCommand(),        ParseCommand(),    DoctorCommand(),
      GputraceCommand(), NpuMonitorCommand(), VersionCommand(),  CertsInitCommand()};
  for (Command& command : AnalyzeCommands()) commands.push_back(std::move(command));
  const ExitCode code = RunCommandLine(commands, {argv + 1, argv + argc});
  // Connections are left to the kernel: an orderly gRPC shutdown takes longer than the command.
  std::fflush(nullptr);
  std::_Exit(code);
}
