// One call in dyno's frames. Whoever includes this links npud_net.
#pragma once

#include "common/dyno/frame.h"
#include "common/net/async_stream.h"

namespace npud::dyno {

// Sends `body` in a frame, and returns the body of the answer.
inline net::Async<std::string> ExchangeFrames(net::Stream& stream, std::string body,
                                              std::chrono::milliseconds timeout) {
  const net::Deadline deadline = std::chrono::steady_clock::now() + timeout;
  const std::string frame = Frame(body);
  const absl::Status sent = co_await net::AsyncWrite(stream, frame, deadline);
  if (!sent.ok()) co_return sent;
  const auto header = co_await net::AsyncRead(stream, kHeaderBytes, deadline);
  const auto size = header.ok() ? BodyBytes(*header) : header.status();
  if (!size.ok()) co_return size.status();
  co_return co_await net::AsyncRead(stream, *size, deadline);
}

}  // namespace npud::dyno
