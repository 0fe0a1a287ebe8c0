// Validates the messages of a request, by request/'s rules.
#pragma once

#include "common/api/status.h"
#include "npud/v1/npud.pb.h"

namespace npud {

// Checks `request` and puts it in normal form, in which only the options that ask for something
// are set. Returns warnings, or INVALID_ARGUMENT with the cause and the remedy.
absl::StatusOr<std::vector<std::string>> Normalize(v1::StartCaptureRequest& request);
absl::Status Normalize(v1::Selector& selector);
absl::Status Normalize(v1::MonitorOptions& options);

// Ids end up in file names.
bool IsValidCaptureId(std::string_view id);
std::string NewCaptureId();

bool WantsAccelerator(const v1::TraceOptions& options);

// Whether `name` is a path that cannot lead out of the folder that it is relative to.
bool IsContainedPath(std::string_view name);

}  // namespace npud
