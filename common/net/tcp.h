// Opening TCP sockets. All are non-blocking and closed on exec.
#pragma once

#include <absl/status/statusor.h>
#include <netdb.h>

#include <memory>
#include <string>

#include "common/base/unique_fd.h"
#include "common/net/stream.h"

namespace npud::net {

inline constexpr int kDefaultPort = 1778;

using Addresses = std::shared_ptr<addrinfo>;

// May block for a long time, unless `host` is an address.
absl::StatusOr<Addresses> Resolve(const std::string& host, int port);
UniqueFd NewTcpSocket(int family);

// An empty `address` means every interface, IPv4 and IPv6. Port 0 picks a free one.
// ALREADY_EXISTS if the port is taken.
absl::StatusOr<UniqueFd> ListenTcp(const std::string& address, int port);

// Each process or host takes descriptors, and the usual soft limit is 1,024.
void RaiseDescriptorLimit();
size_t DescriptorLimit();

// Small messages leave at once, and a peer that has vanished is noticed within half a minute.
void TuneConnection(int socket);

// "127.0.0.1:1778" or "[::1]:1778".
std::string JoinHostPort(const std::string& host, int port);
std::string LocalAddress(int socket);
std::string PeerAddress(int socket);

}  // namespace npud::net
