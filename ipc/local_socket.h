// Unix sockets in the runtime folder. Nothing here blocks or raises SIGPIPE, and failures leave
// their cause in errno.
#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>

#include "common/base/unique_fd.h"
#include "ipc/message.h"

namespace npud::ipc {

// A non-blocking socket that is closed on exec. `type` is SOCK_STREAM, SOCK_SEQPACKET, ...
UniqueFd NewSocket(int type);

// `path` may be longer than a socket address can hold.
bool Connect(int socket, const std::string& path);

// Replaces whatever is at `path`. Anyone who can reach the folder can connect.
UniqueFd Listen(int type, const std::string& path);

// Who is at the other end, according to the kernel.
std::optional<ucred> PeerCredentials(int socket);

enum class Transfer { kDone, kWouldBlock, kClosed, kMalformed };

// Sends a copy of `attachment` along, unless it is negative.
Transfer Send(int socket, const Message& message, int attachment = -1);

// With a null `attachment`, descriptors that the peer sends are discarded.
Transfer Receive(int socket, Message* message, UniqueFd* attachment = nullptr);

}  // namespace npud::ipc
