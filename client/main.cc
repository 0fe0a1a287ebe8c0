#include <absl/synchronization/mutex.h>

#include <csignal>
#include <cstdlib>

#include "client/commands/commands.h"
#include "client/shell/command_line.h"

int main(int argc, char** argv) {
  using namespace npud;
  std::signal(SIGPIPE, SIG_IGN);
  // Debian builds Abseil with this on, which takes a global lock for each lock of gRPC's.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  std::vector<Command> commands = {
      NputraceCommand(), StatusCommand(),   TopCommand(),        WhyCommand(),
      StacksCommand(),   WaitCommand(),     CancelCommand(),     CapturesCommand(),
      RulesCommand(),    FetchCommand(),    RunCommand(),        ParseCommand(),
      DoctorCommand(),   GputraceCommand(), NpuMonitorCommand(), VersionCommand()};
  for (const auto& group : {AnalyzeCommands(), CertsCommands()}) {
    commands.insert(commands.end(), group.begin(), group.end());
  }
  const ExitCode code = RunCommandLine(commands, ConnectionFlags(), {argv + 1, argv + argc});
  // Connections are left to the kernel: an orderly gRPC shutdown takes longer than the command.
  std::_Exit(FinishOutput(code));
}
