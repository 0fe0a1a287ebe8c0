#include "client/connect/dial.h"

#include <absl/strings/str_cat.h>

#include <cstring>
#include <thread>

#include "client/dyno/dynolog_connection.h"
#include "common/api/status.h"
#include "common/net/tcp.h"
#include "ipc/local_socket.h"
#include "ipc/runtime_dir.h"

namespace npud {
namespace {

constexpr std::chrono::seconds kConnectTimeout{5};

Connection SpeakGrpc(net::Stream stream) {
  int pair[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0) {
    return absl::UnavailableError(absl::StrCat("cannot make a socket: ", std::strerror(errno)));
  }
  std::thread([remote = std::move(stream), local = UniqueFd(pair[0])]() mutable {
    remote.Bridge(local.get());
  }).detach();
  return NewNpudConnection(UniqueFd(pair[1]));
}

absl::StatusOr<net::Stream> OpenStream(const Endpoint& endpoint, const certs::TlsContext* tls,
                                       net::Deadline deadline) {
  auto stream = net::Dial(endpoint.host, endpoint.port, endpoint.node, tls, deadline);
  if (stream.ok()) return stream;
  const char* hint =
      absl::IsUnavailable(stream.status())
          ? "; is npud running there, on this port? It opens one only when it is given "
            "--certs-dir, and a plain one only on loopback unless it is given --bind"
          : "";
  return absl::UnavailableError(ErrorText(stream.status()) + hint);
}

}  // namespace

Connection DialLocalDaemon() {
  std::string tried;
  for (const ipc::RuntimeDir& dir : ipc::RuntimeDirs()) {
    UniqueFd socket = ipc::NewSocket(SOCK_STREAM);
    const bool connected = ipc::Connect(socket.get(), dir.path + ipc::kControlSocket);
    const int cause = errno;
    if (connected && ipc::IsTrustedDaemon(socket.get(), dir)) {
      return NewNpudConnection(std::move(socket));
    }
    absl::StrAppend(&tried, tried.empty() ? "" : " or ", dir.path);
    if (connected) {
      tried += " (the one there belongs to another user)";
    } else if (cause != ENOENT && cause != ECONNREFUSED) {
      absl::StrAppend(&tried, " (", std::strerror(cause), ")");
    }
  }
  return absl::UnavailableError("no npud is running on " + tried +
                                "; start 'npud', or set NPUD_RUNTIME_DIR to its folder");
}

Connection DialHost(const Endpoint& endpoint, const certs::TlsContext* tls) {
  const net::Deadline deadline = std::chrono::steady_clock::now() + kConnectTimeout;
  const auto open = std::bind_front(OpenStream, endpoint, tls);
  auto stream = open(deadline);
  if (stream.ok() && !stream->NegotiatedHttp2()) {
    // dynolog would read HTTP/2's preface as a length of 500 MB, so a frame goes first.
    Connection dynolog = ProbeDynolog(*stream, deadline, open, kConnectTimeout);
    if (!dynolog.ok() || *dynolog != nullptr) return dynolog;
    stream = open(deadline);
  }
  return stream.ok() ? SpeakGrpc(*std::move(stream)) : stream.status();
}

}  // namespace npud
