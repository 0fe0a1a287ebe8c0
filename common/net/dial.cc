#include "common/net/dial.h"

#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

#include <atomic>

#include "common/net/tcp.h"

namespace npud::net {
namespace {

using DialClock = std::chrono::steady_clock;

constexpr int kMaxResolverThreads = 8;

// getaddrinfo cannot be interrupted, so a late one is left to end on its thread.
Async<Addresses> ResolveBy(const std::string& host, int port, Deadline& deadline) {
  if (certs::IsIpAddress(host)) co_return Resolve(host, port);
  struct Lookup {
    std::atomic<Deadline> began = Deadline::max();
    absl::StatusOr<Addresses> addresses;
  };
  static auto* const pool = new ThreadPool(kMaxResolverThreads);
  static std::atomic<Deadline> last_timely_answer;
  const auto timeout = deadline - DialClock::now();
  const auto lookup = std::make_shared<Lookup>();
  const Event done = pool->Run([host, port, timeout, weak = std::weak_ptr(lookup)] {
    const auto wanted = weak.lock();
    if (!wanted) return;
    wanted->began = DialClock::now();
    wanted->addresses = Resolve(host, port);
    if (DialClock::now() - wanted->began.load() < timeout) last_timely_answer = DialClock::now();
  });
  // A look-up may wait for a thread for as long as the name server keeps answering others.
  while (DialClock::now() < deadline) {
    const bool is_done = co_await done.Wait(deadline);
    const Deadline began = lookup->began;
    deadline = (began != Deadline::max() ? began : last_timely_answer.load()) + timeout;
    if (is_done) co_return lookup->addresses;
  }
  co_return absl::DeadlineExceededError("looking up the host '" + host + "' took too long");
}

// Returns 0 or an errno.
asio::awaitable<int> ConnectOne(int socket, const addrinfo& address, Deadline deadline) {
  if (connect(socket, address.ai_addr, address.ai_addrlen) == 0) co_return 0;
  if (errno != EINPROGRESS) co_return errno;
  const bool is_ready = co_await AsyncWaitFor(socket, POLLOUT, deadline);
  int error = ETIMEDOUT;
  socklen_t size = sizeof error;
  if (is_ready) getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size);
  co_return error;
}

Async<UniqueFd> ConnectTcp(const std::string& host, int port, Deadline& deadline) {
  const auto addresses = co_await ResolveBy(host, port, deadline);
  if (!addresses.ok()) co_return addresses.status();
  int error = 0;
  for (const addrinfo* address = addresses->get(); address != nullptr; address = address->ai_next) {
    // An address that drops packets must leave time for the next one.
    const auto now = DialClock::now();
    const Deadline limit = address->ai_next != nullptr ? now + (deadline - now) / 2 : deadline;
    UniqueFd socket = NewTcpSocket(address->ai_family);
    error = errno;
    if (socket) error = co_await ConnectOne(socket.get(), *address, limit);
    if (error == 0) {
      TuneConnection(socket.get());
      co_return socket;
    }
  }
  const std::string text = "cannot connect: " + DescribeErrno(error);
  co_return error == EMFILE || error == ENFILE ? absl::ResourceExhaustedError(text)
                                               : absl::UnavailableError(text);
}

}  // namespace

Async<Stream> Dial(std::string host, int port, std::string other_name, const certs::TlsContext* tls,
                   std::chrono::milliseconds timeout) {
  Deadline deadline = DialClock::now() + timeout;
  // Certificates more often have names than addresses.
  for (std::string name = other_name.empty() ? host : other_name;; name = host) {
    auto socket = co_await ConnectTcp(host, port, deadline);
    if (!socket.ok()) co_return socket.status();
    Stream stream(*std::move(socket));
    if (tls == nullptr) co_return stream;
    stream.UseTls(tls->NewSession(name));
    absl::Status status = co_await AsyncHandshake(stream, deadline);
    if (status.ok() && stream.NegotiatedHttp2()) {
      // Under TLS 1.3 the daemon's verdict on our certificate comes after the handshake.
      const auto first_byte = co_await AsyncPeek(stream, 1, deadline);
      status = first_byte.status();
    }
    if (status.ok()) co_return stream;
    if (absl::IsDeadlineExceeded(status)) {
      co_return absl::DeadlineExceededError(
          "it accepted the connection, but did not answer in time; is it stopped?");
    }
    const auto verdict = SSL_get_verify_result(stream.tls());
    const bool misnamed =
        verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH;
    if (misnamed && name != host) continue;
    co_return absl::UnauthenticatedError(
        tls->ExplainFailure(stream.tls(), name, std::string(status.message())));
  }
}

}  // namespace npud::net
