// Opens a TCP connection to a daemon, without a thread of its own.
#pragma once

#include "certs/tls_context.h"
#include "common/net/async_stream.h"

namespace npud::net {

// Tries all of the host's addresses. The timeout covers the look-up too, but no time in which the
// connection waits its turn in this process. With `tls`, the daemon's certificate may be for `host`
// or for `other_name`, and a failed handshake is UNAUTHENTICATED. One of this process's limits is
// RESOURCE_EXHAUSTED.
Async<Stream> Dial(std::string host, int port, std::string other_name, const certs::TlsContext* tls,
                   std::chrono::milliseconds timeout);

}  // namespace npud::net
