#include "daemon/system/listener.h"

#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <cstring>

namespace npud {

Listener::Listener(EventLoop& loop, UniqueFd socket, std::function<void(UniqueFd)> on_connection)
    : loop_(loop), socket_(std::move(socket)), on_connection_(std::move(on_connection)) {
  Watch();
}

void Listener::Watch() {
  wait_ = loop_.WatchReadable(socket_.get(), [this] { Accept(); });
}

void Listener::Accept() {
  UniqueFd connection(accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (connection) {
    on_connection_(std::move(connection));
  } else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
    // The socket stays readable, so trying again at once would spin.
    spdlog::error("cannot accept a connection: {}", std::strerror(errno));
    wait_ = loop_.RunAt(std::chrono::steady_clock::now() + std::chrono::seconds(1),
                        [this] { Watch(); });
  }
}

}  // namespace npud
