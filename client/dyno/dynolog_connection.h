// Speaks to Meta's dynolog or to msMonitor's. Either passes a request on and learns no more of it.
#pragma once

#include "client/rpc/daemon_connection.h"
#include "common/net/stream.h"

namespace npud {

// Asks the peer of `stream` what it is, in one of dyno's frames. Returns null if it is npud.
// dynolog takes one frame on a connection, so each later call gets its own from `reopen`, and has
// `timeout` in all.
Connection ProbeDynolog(net::Stream& stream, net::Deadline deadline,
                        std::function<absl::StatusOr<net::Stream>(net::Deadline)> reopen,
                        std::chrono::seconds timeout);

}  // namespace npud
