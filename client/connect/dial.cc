#include "client/connect/dial.h"

#include <absl/strings/str_cat.h>

#include <cstring>

#include "client/dyno/dynolog_connection.h"
#include "common/api/status.h"
#include "common/net/dial.h"
#include "ipc/local_socket.h"
#include "ipc/runtime_dir.h"

namespace npud {
namespace {

constexpr std::chrono::seconds kConnectTimeout{5};

Connection SpeakGrpc(net::Stream stream) {
  int pair[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0) {
    return absl::UnavailableError("cannot make a socket: " + net::DescribeErrno(errno));
  }
  net::StartBridge(std::move(stream), UniqueFd(pair[0]));
  return NewNpudConnection(UniqueFd(pair[1]));
}

net::Async<net::Stream> OpenStream(const Endpoint& endpoint, const certs::TlsContext* tls) {
  auto stream =
      co_await net::Dial(endpoint.host, endpoint.port, endpoint.node, tls, kConnectTimeout);
  if (stream.ok()) co_return stream;
  const char* hint =
      absl::IsUnavailable(stream.status())
          ? "; is npud running there, on this port? npud opens its port only with --certs-dir. "
            "Without TLS, it also needs --bind to accept other hosts"
          : "";
  co_return absl::UnavailableError(ErrorText(stream.status()) + hint);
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

asio::awaitable<Connection> DialHost(const Endpoint& endpoint, const certs::TlsContext* tls) {
  const Dialer dial = [endpoint, tls] { return OpenStream(endpoint, tls); };
  auto stream = co_await dial();
  if (stream.ok() && !stream->NegotiatedHttp2()) {
    // dynolog would read HTTP/2's preface as a length of 500 MB, so a frame goes first.
    Connection dynolog = co_await ProbeDynolog(*stream, dial);
    if (!dynolog.ok() || *dynolog != nullptr) co_return dynolog;
    stream = co_await dial();
  }
  co_return stream.ok() ? SpeakGrpc(*std::move(stream)) : stream.status();
}

}  // namespace npud
