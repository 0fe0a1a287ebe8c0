// Reaching a daemon. Every failure is UNAVAILABLE, with the cause and the remedy.
#pragma once

#include "certs/tls_context.h"
#include "client/connect/daemon_connection.h"
#include "client/connect/hosts.h"

namespace npud {

absl::StatusOr<std::unique_ptr<DaemonConnection>> DialLocalDaemon();

// `tls` is null for a plain port.
absl::StatusOr<std::unique_ptr<DaemonConnection>> DialHost(const Endpoint& endpoint,
                                                           const certs::TlsContext* tls);

}  // namespace npud
