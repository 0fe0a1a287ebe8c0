#include "client/dial.h"

#include <absl/strings/str_cat.h>

#include <cstring>
#include <thread>

#include "ipc/local_socket.h"
#include "ipc/runtime_dir.h"
#include "net/tcp.h"
#include "proto/text.h"

namespace npud {
namespace {

constexpr std::chrono::seconds kConnectTimeout{5};

absl::StatusOr<std::unique_ptr<DaemonConnection>> SpeakGrpc(net::Stream stream) {
  int pair[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0) {
    return absl::UnavailableError(absl::StrCat("cannot make a socket: ", std::strerror(errno)));
  }
  std::thread([remote = std::move(stream), local = UniqueFd(pair[0])]() mutable {
    remote.Bridge(local.get());
  }).detach();
  return NewNpudConnection(UniqueFd(pair[1]));
}

}  // namespace

absl::StatusOr<std::unique_ptr<DaemonConnection>> DialLocalDaemon() {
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

absl::StatusOr<std::unique_ptr<DaemonConnection>> DialHost(const Endpoint& endpoint,
                                                           const certs::TlsContext* tls) {
  const net::Deadline deadline = std::chrono::steady_clock::now() + kConnectTimeout;
  auto socket = net::ConnectTcp(endpoint.host, endpoint.port, deadline);
  if (absl::IsUnavailable(socket.status())) {
    return absl::UnavailableError(ErrorText(socket.status()) +
                                  "; npud opens its port only when it is given --certs-dir");
  }
  if (!socket.ok()) return absl::UnavailableError(ErrorText(socket.status()));
  net::Stream stream(*std::move(socket));
  if (tls != nullptr) {
    absl::Status status = stream.StartTls(tls->NewSession(endpoint.host), deadline);
    // Under TLS 1.3 the daemon's verdict on our certificate comes after the handshake.
    if (status.ok()) status = stream.Peek(1, deadline).status();
    if (!status.ok()) {
      return absl::UnavailableError(
          tls->ExplainFailure(stream.tls(), endpoint.host, ErrorText(status)));
    }
  }
  return SpeakGrpc(std::move(stream));
}

}  // namespace npud
