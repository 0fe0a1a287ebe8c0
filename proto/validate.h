// The one validation of a trace request, whichever way it arrives.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <vector>

#include "npud/v1/npud.pb.h"

namespace npud {

// Checks `request` and puts it in normal form, in which only the options that ask for something
// are set. Returns warnings, or INVALID_ARGUMENT with the cause and the remedy.
absl::StatusOr<std::vector<std::string>> Normalize(v1::StartCaptureRequest& request);

// Ids end up in file names.
bool IsValidCaptureId(std::string_view id);
std::string NewCaptureId();

bool WantsAccelerator(const v1::TraceOptions& options);

}  // namespace npud
