// A capture as a table, a line of progress, or JSON.
#pragma once

#include <string>

#include "client/capture/outcome.h"
#include "client/shell/output.h"

namespace npud {

Json CaptureAsJson(const v1::Capture& capture);

// Its state, or "unconfirmed" if nothing more will be heard of the ranks that have not ended.
std::string StateLabel(const v1::Capture& capture);
// "2 ranks running, 1 of 5 steps".
std::string ProgressLine(const v1::Capture& capture);

Json OutcomeAsJson(const Outcome& outcome);
// Warnings and host errors go to stderr. Returns the exit code for `goal`.
ExitCode PrintOutcome(const Arguments& arguments, const Outcome& outcome, Goal goal);

}  // namespace npud
