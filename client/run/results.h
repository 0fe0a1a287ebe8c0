// npuctl's side of the shim's run mode: a folder in which each process of the job keeps a file,
// <pid>.json, that says what it has captured.
#pragma once

#include "client/capture/outcome.h"
#include "client/run/job.h"
#include "client/run/settings.h"

namespace npud {

struct RunResult {
  JobEnd end;
  Outcome outcome;  // The same as a daemon's capture gives.
};

// Runs the job with the shim switched on, and reads what its processes have captured.
absl::StatusOr<RunResult> RunWithShim(const RunSettings& settings, const Row& job);

// The outcome of a run on this host. `why_nothing` is the error if `capture` has no ranks.
Outcome LocalOutcome(v1::Capture capture, const v1::Selector& selector,
                     const std::string& why_nothing);

}  // namespace npud
