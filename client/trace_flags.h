// The flags that describe a capture: one for each field of TraceOptions and Selector.
#pragma once

#include <absl/status/statusor.h>

#include <vector>

#include "client/command.h"
#include "npud/v1/npud.pb.h"

namespace npud {

std::vector<Flag> TraceFlags();

// Reads the flags and validates them as the daemon will, so that a mistake is a usage error.
absl::StatusOr<v1::StartCaptureRequest> RequestFromFlags(const Arguments& arguments);

}  // namespace npud
