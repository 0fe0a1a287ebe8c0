// Waiting for a capture to end, with progress.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/connect/fleet.h"
#include "client/shell/command.h"

namespace npud {

// From here on Ctrl-C is noted for Follow to act on, so that it cannot hide a capture's id.
void CatchInterrupt();

struct FollowOptions {
  std::string id;
  // Each host's answer to the request, if this command made it. Hosts with an error are skipped.
  std::vector<HostReply<v1::Capture>> started;
  const v1::Selector* selector = nullptr;
  std::optional<double> timeout_s;  // Then stop waiting, and leave the capture as it is.
};

// Shows progress until the capture has settled on every host, then prints the outcome.
// With --fetch, it also brings the files home.
ExitCode Follow(const Arguments& arguments, Fleet& fleet, FollowOptions options);

}  // namespace npud
