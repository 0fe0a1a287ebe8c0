#include "daemon/dyno/fabric_socket.h"

#include <sys/stat.h>

#include <cstring>

#include "ipc/local_socket.h"

namespace npud {
namespace {

constexpr char kSpareSuffix[] = ".reply";

bool IsAbstract(const std::string& name) { return name.starts_with('@'); }

// dynolog's abstract names include their closing NUL.
UniqueFd BindDatagram(const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (name.size() >= sizeof address.sun_path) {
    errno = ENAMETOOLONG;
    return {};
  }
  name.copy(address.sun_path, name.size());
  if (IsAbstract(name)) {
    address.sun_path[0] = '\0';
  } else {
    unlink(name.c_str());
  }
  UniqueFd socket = ipc::NewSocket(SOCK_DGRAM);
  const int on = 1;
  const int buffer_bytes = 4 << 20;
  setsockopt(socket.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on);
  setsockopt(socket.get(), SOL_SOCKET, SO_SNDBUF, &buffer_bytes, sizeof buffer_bytes);
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size() + 1);
  if (bind(socket.get(), reinterpret_cast<sockaddr*>(&address), size) == 0) return socket;
  const int cause = errno;
  socket.reset();
  errno = cause;
  return {};
}

}  // namespace

absl::StatusOr<std::unique_ptr<FabricSocket>> FabricSocket::Bind(const std::string& name,
                                                                 mode_t mode) {
  const bool answers = !IsAbstract(name) && ipc::Connect(ipc::NewSocket(SOCK_DGRAM).get(), name);
  UniqueFd socket = answers ? UniqueFd() : BindDatagram(name);
  if (answers || (!socket && errno == EADDRINUSE && IsAbstract(name))) {
    return absl::AlreadyExistsError("another dynolog or npud is serving " + name +
                                    "; stop it, or remove --enable-ipc-monitor");
  }
  if (!socket)
    return absl::UnavailableError("cannot listen on " + name + ": " + std::strerror(errno));
  if (!IsAbstract(name)) chmod(name.c_str(), mode);
  return std::unique_ptr<FabricSocket>(new FabricSocket(name, std::move(socket)));
}

FabricSocket::FabricSocket(std::string name, UniqueFd socket)
    : name_(std::move(name)), socket_(std::move(socket)) {
  if (!IsAbstract(name_)) file_.emplace(name_);
}

std::optional<FabricSocket::Received> FabricSocket::Receive() {
  Received received;
  char bytes[dyno::fabric::kMaxDatagramBytes];
  // There is no room for descriptors, so the kernel discards any.
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(ucred))];
  iovec part{bytes, sizeof bytes};
  msghdr message{&received.address, sizeof received.address, &part, 1, control, sizeof control, 0};
  const ssize_t size = recvmsg(fd(), &message, MSG_DONTWAIT);
  if (size < 0) return std::nullopt;
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header == nullptr || header->cmsg_type != SCM_CREDENTIALS ||
      (message.msg_flags & MSG_TRUNC) != 0) {
    return received;
  }
  std::memcpy(&received.sender, CMSG_DATA(header), sizeof received.sender);
  received.address_size = message.msg_namelen;
  received.datagram = dyno::fabric::Decode({bytes, static_cast<size_t>(size)});
  return received;
}

bool FabricSocket::Reply(const Received& to, const std::string& bytes) {
  const auto send_from = [&](const UniqueFd& socket) {
    return sendto(socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL,
                  reinterpret_cast<const sockaddr*>(&to.address), to.address_size) >= 0;
  };
  if (send_from(socket_)) return true;
  if (errno != EAGAIN) return false;
  if (spare_ && send_from(spare_)) return true;
  spare_.reset();
  spare_ = BindDatagram(name_ + kSpareSuffix);
  if (!IsAbstract(name_)) unlink((name_ + kSpareSuffix).c_str());
  return spare_ && send_from(spare_);
}

}  // namespace npud
