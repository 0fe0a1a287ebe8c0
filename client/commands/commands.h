// Each command has a file of its name, in this folder or in client/dyno/commands/.
#pragma once

#include "client/capture/follow.h"
#include "client/fetch/fetch.h"
#include "client/flags/connection_flags.h"
#include "client/shell/output.h"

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
Command WhyCommand();

// The parts of commands that others use too.

// nputrace without a rule, and those of its flags that are not options of the request.
CommandResult RunCapture(const Arguments& arguments);
std::vector<Flag> StartFlags();
CommandResult RunCaptureByStepsOf(const Arguments& arguments, Fleet& fleet,
                                  v1::StartCaptureRequest request);

// From here on Ctrl-C is noted for WaitAndReport to act on, so that it cannot hide a capture's id.
void CatchInterrupt();
bool WasInterrupted();
// Shows progress, then the outcome, with what --fetch and --summary add to it.
ExitCode WaitAndReport(const Arguments& arguments, Fleet& fleet, FollowOptions options);
// Shows progress, errors and, without --json, the result. Returns the exit code too. The
// errors in `printed` are not shown again.
std::pair<FetchResult, ExitCode> FetchAndReport(const Arguments& arguments, Fleet& fleet,
                                                const std::string& id, const std::string& path,
                                                const std::vector<HostError>& printed = {});

// What 'why' and 'stacks' print with no flags, for top's keys.
Row WhyLines(Fleet& fleet);
Row StackLines(Fleet& fleet);
// stacks with --duration.
CommandResult RunSampledStacks(const Arguments& arguments, Fleet& fleet,
                               const v1::Selector& selector);

// The flags that make nputrace leave a rule, and what it then does.
std::vector<Flag> RuleFlags();
CommandResult RunAddRule(const Arguments& arguments);
// Returns nothing if no host knows a rule of that id.
std::optional<ExitCode> RunCancelRule(const Arguments& arguments, Fleet& fleet,
                                      const std::string& id);

}  // namespace npud
