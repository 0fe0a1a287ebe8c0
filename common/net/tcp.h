// Opening TCP sockets. All are non-blocking and closed on exec.
#pragma once

#include <absl/status/statusor.h>

#include <string>

#include "certs/tls_context.h"
#include "common/base/unique_fd.h"
#include "common/net/stream.h"

namespace npud::net {

inline constexpr int kDefaultPort = 1778;

// Tries all of the host's addresses; the deadline covers the look-up too. With `tls`, the daemon's
// certificate may be for `host` or for `other_name`, and a failed handshake is UNAUTHENTICATED.
absl::StatusOr<Stream> Dial(const std::string& host, int port, const std::string& other_name,
                            const certs::TlsContext* tls, Deadline deadline);

// An empty `address` means every interface, IPv4 and IPv6. Port 0 picks a free one.
// ALREADY_EXISTS if the port is taken.
absl::StatusOr<UniqueFd> ListenTcp(const std::string& address, int port);

// Each process or host takes descriptors, and the usual soft limit is 1,024.
void RaiseDescriptorLimit();

// Small messages leave at once, and a peer that has vanished is noticed within half a minute.
void TuneConnection(int socket);

// "127.0.0.1:1778" or "[::1]:1778".
std::string JoinHostPort(const std::string& host, int port);
std::string LocalAddress(int socket);
std::string PeerAddress(int socket);

}  // namespace npud::net
