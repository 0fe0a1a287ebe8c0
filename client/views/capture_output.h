// A capture as a table, a line of progress, or JSON.
#pragma once

#include "client/capture/outcome.h"
#include "client/capture/progress.h"
#include "client/shell/output.h"

namespace npud {

Json CaptureAsJson(const v1::Capture& capture);

// Its state, or "unconfirmed" if nothing more will be heard of the ranks that have not ended.
std::string StateLabel(const v1::Capture& capture);
// "2 ranks running, 1 of 5 steps".
std::string ProgressLine(const Progress& progress);

Json OutcomeAsJson(const Outcome& outcome);
// Prints the table, unless --json is given. Warnings and host errors go to stderr.
void PrintOutcome(const Arguments& arguments, const Outcome& outcome);
ExitCode ExitCodeOf(const Outcome& outcome, Goal goal);
// Prints the table or the JSON, and returns the exit code.
ExitCode ReportOutcome(const Arguments& arguments, const Outcome& outcome, Goal goal);

}  // namespace npud
