#include "common/net/tcp.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <cstring>
#include <future>
#include <thread>

namespace npud::net {
namespace {

using Addresses = std::shared_ptr<addrinfo>;

absl::StatusOr<Addresses> Resolve(const std::string& host, int port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &list);
  if (error != 0) {
    return absl::NotFoundError("cannot find the host '" + host + "': " + gai_strerror(error));
  }
  return Addresses(list, freeaddrinfo);
}

// getaddrinfo cannot be interrupted, so a late one is left to end on its own thread.
absl::StatusOr<Addresses> ResolveBy(const std::string& host, int port, Deadline deadline) {
  if (certs::IsIpAddress(host)) return Resolve(host, port);
  std::packaged_task<absl::StatusOr<Addresses>()> task([=] { return Resolve(host, port); });
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  if (result.wait_until(deadline) != std::future_status::ready) {
    return absl::DeadlineExceededError("looking up the host '" + host + "' took too long");
  }
  return result.get();
}

UniqueFd NewSocket(int family) {
  return UniqueFd(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

void SetOption(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

// Returns 0 or an errno.
int ConnectOne(int socket, const addrinfo& address, Deadline deadline) {
  if (connect(socket, address.ai_addr, address.ai_addrlen) == 0) return 0;
  if (errno != EINPROGRESS) return errno;
  if (!WaitFor(socket, POLLOUT, deadline)) return ETIMEDOUT;
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size);
  return error;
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

absl::StatusOr<UniqueFd> ConnectTcp(const std::string& host, int port, Deadline deadline) {
  const auto addresses = ResolveBy(host, port, deadline);
  if (!addresses.ok()) return addresses.status();
  int error = 0;
  for (const addrinfo* address = addresses->get(); address != nullptr; address = address->ai_next) {
    // An address that drops packets must leave time for the next one.
    const auto now = std::chrono::steady_clock::now();
    const Deadline limit = address->ai_next != nullptr ? now + (deadline - now) / 2 : deadline;
    UniqueFd socket = NewSocket(address->ai_family);
    error = socket ? ConnectOne(socket.get(), *address, limit) : errno;
    if (error == 0) {
      TuneConnection(socket.get());
      return socket;
    }
  }
  return absl::UnavailableError(std::string("cannot connect: ") + std::strerror(error));
}

}  // namespace

absl::StatusOr<Stream> Dial(const std::string& host, int port, const std::string& other_name,
                            const certs::TlsContext* tls, Deadline deadline) {
  auto socket = ConnectTcp(host, port, deadline);
  if (!socket.ok()) return socket.status();
  Stream stream(*std::move(socket));
  if (tls == nullptr) return stream;
  // Certificates more often have names than addresses.
  const std::string& name = other_name.empty() ? host : other_name;
  absl::Status status = stream.StartTls(tls->NewSession(name), deadline);
  // Under TLS 1.3 the daemon's verdict on our certificate comes after the handshake.
  if (status.ok() && stream.NegotiatedHttp2()) status = stream.Peek(1, deadline).status();
  if (status.ok()) return stream;
  if (absl::IsDeadlineExceeded(status)) {
    return absl::DeadlineExceededError(
        "it took the connection, but did not answer in time; is it stopped?");
  }
  const auto verdict = SSL_get_verify_result(stream.tls());
  const bool misnamed =
      verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH;
  if (misnamed && name != host) return Dial(host, port, "", tls, deadline);
  return absl::UnauthenticatedError(
      tls->ExplainFailure(stream.tls(), name, std::string(status.message())));
}

absl::StatusOr<UniqueFd> ListenTcp(const std::string& address, int port) {
  const std::string any = NewSocket(AF_INET6) ? "::" : "0.0.0.0";
  const std::string& host = address.empty() ? any : address;
  const auto addresses = Resolve(host, port);
  if (!addresses.ok()) return addresses.status();
  const addrinfo& first = **addresses;
  UniqueFd socket = NewSocket(first.ai_family);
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
