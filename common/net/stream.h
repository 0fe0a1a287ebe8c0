// A TCP connection, plain or under TLS, whose every operation has a deadline.
//
// TLS ends here and not inside gRPC. That gives one policy for every protocol on the port, and
// handshake failures that can be explained.
#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "certs/openssl.h"
#include "common/base/unique_fd.h"

namespace npud::net {

using Deadline = std::chrono::steady_clock::time_point;

// Waits for poll events on `fd`. Returns false at the deadline.
bool WaitFor(int fd, int events, Deadline deadline);
absl::Status NoAnswerInTime();

// One thread uses a stream at a time. Another may end it with shutdown(2) on fd().
class Stream {
 public:
  // `socket` is non-blocking. The process ignores SIGPIPE.
  explicit Stream(UniqueFd socket) : socket_(std::move(socket)) {}

  int fd() const { return socket_.get(); }
  const SSL* tls() const { return tls_.get(); }
  bool NegotiatedHttp2() const { return certs::ProtocolOf(tls()) == "h2"; }

  absl::Status StartTls(certs::Owned<SSL> session, Deadline deadline);

  // The next `count` bytes, which stay unread.
  absl::StatusOr<std::string> Peek(size_t count, Deadline deadline);
  absl::StatusOr<std::string> Read(size_t count, Deadline deadline);
  absl::Status Write(std::string_view bytes, Deadline deadline);

  // Ends the connection so that the peer can still read what was sent: closing a socket that has
  // unread data resets it.
  void Finish(Deadline deadline);

  // Copies bytes both ways between this stream and a local socket until either side ends.
  void Bridge(int local);

  // The rest never waits. async_stream.h builds on it.

  // The result of one attempt: bytes moved, or the poll events to wait for, or an error.
  struct Attempt {
    size_t bytes = 0;
    int wait_for = 0;
    absl::Status status;
  };
  // The poll events that a bridge waits for on each side.
  struct BridgeEvents {
    int remote = 0;
    int local = 0;
  };

  void UseTls(certs::Owned<SSL> session);
  Attempt TryHandshake();
  Attempt TryRead();  // Adds to the unread bytes.
  Attempt TryWrite(std::string_view bytes);
  size_t unread_bytes() const { return unread_.size(); }
  // Moves all that a bridge can move now. Returns nothing once either side has ended.
  std::optional<BridgeEvents> Pump(int local);

 private:
  static Attempt FromSocketResult(ssize_t result, int events);
  Attempt FromTlsResult(int result);
  absl::Status Await(const Attempt& attempt, Deadline deadline) const;

  UniqueFd socket_;
  certs::Owned<SSL> tls_;
  std::string unread_;
  std::string outgoing_;  // From the local side of a bridge.
};

}  // namespace npud::net
