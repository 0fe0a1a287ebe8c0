// Speaks to Meta's dynolog or to msMonitor's. Either passes a request on and learns no more of it.
#pragma once

#include "client/rpc/daemon_connection.h"
#include "common/net/stream.h"

namespace npud {

using Dialer = std::function<net::Async<net::Stream>()>;

// Asks the peer of `stream` what it is, in one of dyno's frames. Returns null if it is npud.
// dynolog takes one frame on a connection, so each later call gets its own from `dial`.
asio::awaitable<Connection> ProbeDynolog(net::Stream& stream, const Dialer& dial);

}  // namespace npud
