// Validates the messages of a request, by request/'s rules.
#pragma once

#include "common/api/status.h"
#include "common/request/trace.h"
#include "npud/v1/npud.pb.h"

namespace npud {

struct CheckedTrace {
  request::OptionSet options;
  request::Warnings warnings;
};

// Checks a message and puts it in normal form, in which only the options that ask for something
// are set. It is read once, here: later code takes the options that are returned. An error is
// INVALID_ARGUMENT with the cause and the remedy.
absl::StatusOr<CheckedTrace> Normalize(v1::StartCaptureRequest& request);
absl::StatusOr<request::OptionSet> Normalize(v1::MonitorOptions& options);
absl::Status Normalize(v1::Selector& selector);

std::string NewCaptureId();

bool WantsAccelerator(const v1::TraceOptions& options);

// Whether `name` is a path that cannot lead out of the folder that it is relative to.
bool IsContainedPath(std::string_view name);

}  // namespace npud
