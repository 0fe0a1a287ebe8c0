#include "common/net/stream.h"

#include <openssl/err.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>

namespace npud::net {
namespace {

constexpr size_t kChunkBytes = 16384;  // One TLS record.

absl::Status Closed() { return absl::UnavailableError("the connection was closed"); }

}  // namespace

bool WaitFor(int fd, int events, Deadline deadline) {
  while (true) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    if (left.count() <= 0) return false;
    pollfd watched{fd, static_cast<int16_t>(events), 0};
    if (poll(&watched, 1, static_cast<int>(std::min<int64_t>(left.count(), INT32_MAX))) > 0) {
      return true;
    }
  }
}

absl::Status NoAnswerInTime() { return absl::DeadlineExceededError("no answer in time"); }

absl::Status Stream::StartTls(certs::Owned<SSL> session, Deadline deadline) {
  UseTls(std::move(session));
  while (true) {
    const Attempt attempt = TryHandshake();
    absl::Status status = Await(attempt, deadline);
    if (!status.ok() || attempt.wait_for == 0) return status;
  }
}

absl::StatusOr<std::string> Stream::Peek(size_t count, Deadline deadline) {
  while (unread_.size() < count) {
    if (absl::Status status = Await(TryRead(), deadline); !status.ok()) return status;
  }
  return unread_.substr(0, count);
}

absl::StatusOr<std::string> Stream::Read(size_t count, Deadline deadline) {
  absl::StatusOr<std::string> bytes = Peek(count, deadline);
  if (bytes.ok()) unread_.erase(0, count);
  return bytes;
}

absl::Status Stream::Write(std::string_view bytes, Deadline deadline) {
  while (!bytes.empty()) {
    const Attempt attempt = TryWrite(bytes);
    if (absl::Status status = Await(attempt, deadline); !status.ok()) return status;
    bytes.remove_prefix(attempt.bytes);
  }
  return absl::OkStatus();
}

void Stream::Finish(Deadline deadline) {
  if (tls_ && SSL_is_init_finished(tls_.get())) SSL_shutdown(tls_.get());
  shutdown(fd(), SHUT_WR);
  char ignored[kChunkBytes];
  while (WaitFor(fd(), POLLIN, deadline) && recv(fd(), ignored, sizeof ignored, 0) > 0) {
  }
}

void Stream::Bridge(int local) {
  while (const auto wanted = Pump(local)) {
    // A side that has hung up would end every poll at once, though nothing is wanted of it yet.
    const auto side = [](int fd, int events) {
      return pollfd{events != 0 ? fd : -1, static_cast<int16_t>(events), 0};
    };
    pollfd watched[] = {side(fd(), wanted->remote), side(local, wanted->local)};
    poll(watched, 2, -1);
  }
}

std::optional<Stream::BridgeEvents> Stream::Pump(int local) {
  while (true) {
    BridgeEvents wanted;
    bool moved = false;
    // Notes an attempt's outcome; false means that the bridge is over.
    const auto note = [&](const Attempt& attempt, int& events) {
      moved |= attempt.bytes > 0;
      events |= attempt.wait_for;
      return attempt.status.ok();
    };

    if (unread_.empty() && !note(TryRead(), wanted.remote)) return std::nullopt;
    if (!unread_.empty()) {
      const Attempt sent = FromSocketResult(
          send(local, unread_.data(), unread_.size(), MSG_DONTWAIT | MSG_NOSIGNAL), POLLOUT);
      if (!note(sent, wanted.local)) return std::nullopt;
      unread_.erase(0, sent.bytes);
    }
    if (outgoing_.empty()) {
      char chunk[kChunkBytes];
      const Attempt received =
          FromSocketResult(recv(local, chunk, sizeof chunk, MSG_DONTWAIT), POLLIN);
      if (!note(received, wanted.local)) return std::nullopt;
      outgoing_.assign(chunk, received.bytes);
    }
    if (!outgoing_.empty()) {
      const Attempt sent = TryWrite(outgoing_);
      if (!note(sent, wanted.remote)) return std::nullopt;
      outgoing_.erase(0, sent.bytes);
    }
    if (moved) continue;
    // A client has thousands of idle bridges.
    unread_.shrink_to_fit();
    outgoing_.shrink_to_fit();
    return wanted;
  }
}

void Stream::UseTls(certs::Owned<SSL> session) {
  tls_ = std::move(session);
  SSL_set_fd(tls_.get(), fd());
}

Stream::Attempt Stream::TryHandshake() {
  ERR_clear_error();
  return FromTlsResult(SSL_do_handshake(tls_.get()));
}

Stream::Attempt Stream::TryRead() {
  char chunk[kChunkBytes];
  ERR_clear_error();
  Attempt attempt = tls_ ? FromTlsResult(SSL_read(tls_.get(), chunk, sizeof chunk))
                         : FromSocketResult(recv(fd(), chunk, sizeof chunk, 0), POLLIN);
  unread_.append(chunk, attempt.bytes);
  return attempt;
}

Stream::Attempt Stream::TryWrite(std::string_view bytes) {
  bytes = bytes.substr(0, kChunkBytes);
  ERR_clear_error();
  return tls_ ? FromTlsResult(SSL_write(tls_.get(), bytes.data(), static_cast<int>(bytes.size())))
              : FromSocketResult(send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL), POLLOUT);
}

Stream::Attempt Stream::FromSocketResult(ssize_t result, int events) {
  if (result > 0) return {.bytes = static_cast<size_t>(result)};
  const bool would_block = result < 0 && (errno == EAGAIN || errno == EINTR);
  return would_block ? Attempt{.wait_for = events} : Attempt{.status = Closed()};
}

Stream::Attempt Stream::FromTlsResult(int result) {
  if (result > 0) return {.bytes = static_cast<size_t>(result)};
  switch (SSL_get_error(tls_.get(), result)) {
    case SSL_ERROR_WANT_READ:
      return {.wait_for = POLLIN};
    case SSL_ERROR_WANT_WRITE:
      return {.wait_for = POLLOUT};
    case SSL_ERROR_SSL:
      return {.status = absl::UnauthenticatedError(certs::TakeOpenSslError())};
    default:
      return {.status = Closed()};
  }
}

absl::Status Stream::Await(const Attempt& attempt, Deadline deadline) const {
  if (attempt.wait_for != 0 && !WaitFor(fd(), attempt.wait_for, deadline)) return NoAnswerInTime();
  return attempt.status;
}

}  // namespace npud::net
