// A Stream's operations as coroutines, for connections that have no thread of their own.
#pragma once

#include "common/net/async.h"
#include "common/net/stream.h"

namespace npud::net {

// Moves `deadline` on by the time that the handshake takes, or waits for a core, on this side.
asio::awaitable<absl::Status> AsyncHandshake(Stream& stream, Deadline& deadline);
Async<std::string> AsyncPeek(Stream& stream, size_t count, Deadline deadline);
Async<std::string> AsyncRead(Stream& stream, size_t count, Deadline deadline);
asio::awaitable<absl::Status> AsyncWrite(Stream& stream, std::string_view bytes, Deadline deadline);

// Copies bytes both ways until either side ends, and then closes both. I/O thread only.
void StartBridge(Stream stream, UniqueFd local);

}  // namespace npud::net
