// Waits for a capture to end.
#pragma once

#include "client/capture/outcome.h"
#include "client/capture/progress.h"

namespace npud {

struct FollowOptions {
  std::string id;
  // Each host's answer to the request, if the caller made it. Hosts with an error are skipped.
  CaptureReplies started;
  const v1::Selector* selector = nullptr;
  std::optional<double> timeout_s;  // Then stop waiting, and leave the capture as it is.
};

// Returns once the capture has settled on every host. Until then the calling thread runs `show` ten
// times a second, which returns whether to go on. After an early return, the I/O thread still uses
// `fleet`, so it must not be destroyed.
Outcome Follow(Fleet& fleet, FollowOptions options,
               const std::function<bool(const Progress&)>& show);

}  // namespace npud
