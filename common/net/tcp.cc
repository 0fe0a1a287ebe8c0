#include "common/net/tcp.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <cstring>

namespace npud::net {
namespace {

void SetOption(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

std::string AddressOf(int socket, decltype(getsockname) query) {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  char host[NI_MAXHOST];
  char port[NI_MAXSERV];
  if (query(socket, generic, &size) != 0 ||
      getnameinfo(generic, size, host, sizeof host, port, sizeof port,
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return "an unknown address";
  }
  return JoinHostPort(host, std::stoi(port));
}

}  // namespace

absl::StatusOr<Addresses> Resolve(const std::string& host, int port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &list);
  if (error != 0) {
    return absl::NotFoundError("cannot find the host '" + host + "': " + gai_strerror(error));
  }
  return Addresses(list, freeaddrinfo);
}

UniqueFd NewTcpSocket(int family) {
  return UniqueFd(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

absl::StatusOr<UniqueFd> ListenTcp(const std::string& address, int port) {
  const std::string any = NewTcpSocket(AF_INET6) ? "::" : "0.0.0.0";
  const std::string& host = address.empty() ? any : address;
  const auto addresses = Resolve(host, port);
  if (!addresses.ok()) return addresses.status();
  const addrinfo& first = **addresses;
  UniqueFd socket = NewTcpSocket(first.ai_family);
  SetOption(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (first.ai_family == AF_INET6) SetOption(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(socket.get(), first.ai_addr, first.ai_addrlen) == 0 &&
      listen(socket.get(), SOMAXCONN) == 0) {
    return socket;
  }
  const int cause = errno;
  const std::string text =
      "cannot listen on " + JoinHostPort(host, port) + ": " + std::strerror(cause);
  return cause == EADDRINUSE ? absl::AlreadyExistsError(text) : absl::UnavailableError(text);
}

void RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

size_t DescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

void TuneConnection(int socket) {
  SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  SetOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPIDLE, 5);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPINTVL, 2);
  SetOption(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, 20'000);
}

std::string JoinHostPort(const std::string& host, int port) {
  const bool ipv6 = host.find(':') != std::string::npos;
  return (ipv6 ? "[" + host + "]" : host) + ":" + std::to_string(port);
}

std::string LocalAddress(int socket) { return AddressOf(socket, getsockname); }
std::string PeerAddress(int socket) { return AddressOf(socket, getpeername); }

}  // namespace npud::net
