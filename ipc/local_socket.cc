#include "ipc/local_socket.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <cstring>
#include <memory>

namespace npud::ipc {
namespace {

using AddressCall = int (*)(int, const sockaddr*, socklen_t);

// Calls bind or connect. A path too long for sockaddr_un is reached through its open folder.
bool CallWithAddress(AddressCall call, int socket, std::string path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  UniqueFd folder;
  if (path.size() >= sizeof address.sun_path) {
    const size_t slash = path.rfind('/');
    folder.reset(open(path.substr(0, slash).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (!folder) return false;
    path = "/proc/self/fd/" + std::to_string(folder.get()) + path.substr(slash);
  }
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  return call(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

Transfer FromErrno() {
  if (errno == EAGAIN || errno == EINTR || errno == ENOBUFS) return Transfer::kWouldBlock;
  return Transfer::kClosed;
}

}  // namespace

UniqueFd NewSocket(int type) {
  return UniqueFd(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

bool Connect(int socket, const std::string& path) { return CallWithAddress(connect, socket, path); }

UniqueFd Listen(int type, const std::string& path) {
  UniqueFd socket = NewSocket(type);
  unlink(path.c_str());
  if (!socket || !CallWithAddress(bind, socket.get(), path) || chmod(path.c_str(), 0666) != 0 ||
      listen(socket.get(), SOMAXCONN) != 0) {
    return {};
  }
  return socket;
}

std::optional<ucred> PeerCredentials(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer;
}

Transfer Send(int socket, const Message& message, int attachment) {
  std::string bytes = message.Encode();
  if (bytes.size() > kMaxMessageBytes) return Transfer::kMalformed;
  iovec data{bytes.data(), bytes.size()};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  if (attachment >= 0) {
    header.msg_control = control;
    header.msg_controllen = sizeof control;
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    std::memcpy(CMSG_DATA(rights), &attachment, sizeof(int));
  }
  return sendmsg(socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? FromErrno() : Transfer::kDone;
}

Transfer Receive(int socket, Message* message, UniqueFd* attachment) {
  const std::unique_ptr<char[]> buffer(new char[kMaxMessageBytes]);
  iovec data{buffer.get(), kMaxMessageBytes};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  if (attachment != nullptr) {
    header.msg_control = control;
    // CMSG_SPACE's padding would admit a second descriptor, which no one would close.
    header.msg_controllen = CMSG_LEN(sizeof(int));
  }
  const ssize_t size = recvmsg(socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size < 0) return FromErrno();
  const cmsghdr* rights = CMSG_FIRSTHDR(&header);
  if (attachment != nullptr && rights != nullptr && rights->cmsg_level == SOL_SOCKET &&
      rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof(int))) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
    attachment->reset(fd);
  }
  if (size == 0) return Transfer::kClosed;
  auto decoded = Message::Decode({buffer.get(), static_cast<size_t>(size)});
  if (!decoded || (header.msg_flags & MSG_TRUNC) != 0) return Transfer::kMalformed;
  *message = std::move(*decoded);
  return Transfer::kDone;
}

}  // namespace npud::ipc
