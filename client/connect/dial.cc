#include "client/connect/dial.h"

#include <absl/strings/str_cat.h>

#include <cstring>
#include <thread>

#include "common/api/status.h"
#include "common/dyno/frame.h"
#include "common/net/tcp.h"
#include "ipc/local_socket.h"
#include "ipc/runtime_dir.h"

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

net::Deadline InTime() { return std::chrono::steady_clock::now() + kConnectTimeout; }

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

absl::StatusOr<std::string> Exchange(net::Stream& stream, const std::string& json,
                                     net::Deadline deadline) {
  auto body = dyno::ExchangeFrames(stream, json, deadline);
  if (body.ok()) return body;
  const bool may_need_tls = stream.tls() == nullptr && !absl::IsDeadlineExceeded(body.status());
  return absl::UnavailableError(
      ErrorText(body.status()) +
      (may_need_tls ? "; if the daemon has certificates, give --certs-dir DIR" : ""));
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
  const net::Deadline deadline = InTime();
  auto stream = OpenStream(endpoint, tls, deadline);
  if (!stream.ok()) return stream.status();
  if (stream->NegotiatedHttp2()) return SpeakGrpc(*std::move(stream));
  // dynolog would read HTTP/2's preface as a length of 500 MB, so a frame goes first.
  const auto json = Exchange(*stream, dyno::FormatCall({"getVersion"}), deadline);
  if (!json.ok()) return json.status();
  const auto answer = dyno::ParseAnswer(*json);
  if (!answer.ok() || !answer->version) {
    const bool explained = answer.ok() && !answer->error.empty();
    return absl::UnavailableError(explained ? answer->error
                                            : "what answers there is neither npud nor dynolog");
  }
  if (answer->from_npud) {
    stream = OpenStream(endpoint, tls, deadline);
    return stream.ok() ? SpeakGrpc(*std::move(stream)) : stream.status();
  }
  return NewDynologConnection(
      [endpoint, tls](const std::string& request) {
        const net::Deadline limit = InTime();
        auto fresh = OpenStream(endpoint, tls, limit);
        return fresh.ok() ? Exchange(*fresh, request, limit) : fresh.status();
      },
      *answer->version);
}

}  // namespace npud
