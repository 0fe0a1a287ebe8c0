// Reaching a daemon. Every failure is UNAVAILABLE, with the cause and the remedy.
#pragma once

#include "certs/tls_context.h"
#include "client/connect/hosts.h"
#include "client/rpc/daemon_connection.h"

namespace npud {

Connection DialLocalDaemon();

// `tls` is null for a plain port.
asio::awaitable<Connection> DialHost(const Endpoint& endpoint, const certs::TlsContext* tls);

}  // namespace npud
