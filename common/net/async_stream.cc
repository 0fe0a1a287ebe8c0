#include "common/net/async_stream.h"

#include <poll.h>

#include <algorithm>
#include <asio/posix/stream_descriptor.hpp>
#include <thread>

namespace npud::net {
namespace {

constexpr unsigned kMaxHandshakeThreads = 6;

asio::awaitable<absl::Status> AwaitAttempt(const Stream& stream, const Stream::Attempt& attempt,
                                           Deadline deadline) {
  if (attempt.wait_for == 0) co_return attempt.status;
  const bool is_ready = co_await AsyncWaitFor(stream.fd(), attempt.wait_for, deadline);
  co_return is_ready ? absl::OkStatus() : NoAnswerInTime();
}

// Lives for as long as a wait of its own is pending.
class AsyncBridge : public std::enable_shared_from_this<AsyncBridge> {
 public:
  AsyncBridge(Stream stream, UniqueFd local)
      : stream_(std::move(stream)),
        local_socket_(std::move(local)),
        remote_{{IoExecutor(), stream_.fd()}},
        local_{{IoExecutor(), local_socket_.get()}} {}
  ~AsyncBridge() {
    remote_.descriptor.release();
    local_.descriptor.release();
  }

  void Pump() {
    const auto wanted = stream_.Pump(local_socket_.get());
    if (!wanted) {
      remote_.descriptor.cancel();
      local_.descriptor.cancel();
      has_ended_ = true;
      return;
    }
    for (const int event : {POLLIN, POLLOUT}) {
      if ((wanted->remote & event) != 0) Await(remote_, event);
      if ((wanted->local & event) != 0) Await(local_, event);
    }
  }

 private:
  struct Side {
    asio::posix::stream_descriptor descriptor;
    int awaited = 0;  // Poll events.
  };

  void Await(Side& side, int event) {
    if ((std::exchange(side.awaited, side.awaited | event) & event) != 0) return;
    side.descriptor.async_wait(
        event == POLLIN ? side.descriptor.wait_read : side.descriptor.wait_write,
        [self = shared_from_this(), &side, event](const asio::error_code&) {
          side.awaited &= ~event;
          if (!self->has_ended_) self->Pump();
        });
  }

  Stream stream_;
  UniqueFd local_socket_;
  Side remote_;
  Side local_;
  bool has_ended_ = false;
};

}  // namespace

asio::awaitable<absl::Status> AsyncHandshake(Stream& stream, Deadline& deadline) {
  static auto* const pool = new ThreadPool(
      static_cast<int>(std::clamp(std::thread::hardware_concurrency(), 1U, kMaxHandshakeThreads)));
  while (true) {
    const auto began = std::chrono::steady_clock::now();
    Stream::Attempt attempt;
    const Event tried = pool->Run([&] { attempt = stream.TryHandshake(); });
    co_await tried.Wait();
    deadline += std::chrono::steady_clock::now() - began;
    absl::Status status = co_await AwaitAttempt(stream, attempt, deadline);
    if (!status.ok() || attempt.wait_for == 0) co_return status;
  }
}

Async<std::string> AsyncPeek(Stream& stream, size_t count, Deadline deadline) {
  while (stream.unread_bytes() < count) {
    const Stream::Attempt attempt = stream.TryRead();
    absl::Status status = co_await AwaitAttempt(stream, attempt, deadline);
    if (!status.ok()) co_return status;
  }
  co_return stream.Peek(count, deadline);
}

Async<std::string> AsyncRead(Stream& stream, size_t count, Deadline deadline) {
  const auto bytes = co_await AsyncPeek(stream, count, deadline);
  co_return bytes.ok() ? stream.Read(count, deadline) : bytes;
}

asio::awaitable<absl::Status> AsyncWrite(Stream& stream, std::string_view bytes,
                                         Deadline deadline) {
  absl::Status status;
  while (status.ok() && !bytes.empty()) {
    const Stream::Attempt attempt = stream.TryWrite(bytes);
    bytes.remove_prefix(attempt.bytes);
    status = co_await AwaitAttempt(stream, attempt, deadline);
  }
  co_return status;
}

void StartBridge(Stream stream, UniqueFd local) {
  std::make_shared<AsyncBridge>(std::move(stream), std::move(local))->Pump();
}

}  // namespace npud::net
