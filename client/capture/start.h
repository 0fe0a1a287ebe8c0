// Arms a capture on every host, on the same steps; and cancels one.
#pragma once

#include "client/connect/fleet.h"

namespace npud {

struct StartResult {
  CaptureReplies replies;  // One for each daemon of the fleet.
  absl::Status status;     // ABORTED if `require_all` was not met, so that nothing is armed.
};

// With `require_all`, it arms every rank of every host, or none.
StartResult StartCapture(Fleet& fleet, v1::StartCaptureRequest request, bool require_all);

// The caller's own capture of that id, or if no host has one, another user's.
CaptureReplies CancelCapture(Fleet& fleet, const std::string& id);

}  // namespace npud
