#include "daemon/tcp_server.h"

#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <algorithm>

#include "daemon/dyno_service.h"
#include "daemon/metrics/counters.h"
#include "net/tcp.h"
#include "proto/dyno/frame.h"
#include "proto/status.h"

namespace npud {
namespace {

constexpr std::chrono::seconds kGreetingTimeout{10};
constexpr std::chrono::seconds kFinishTimeout{1};

net::Deadline After(std::chrono::seconds time) { return std::chrono::steady_clock::now() + time; }

// Looks without reading, because OpenSSL reads the socket itself.
bool BeginsWithoutTls(int socket, net::Deadline deadline) {
  constexpr char kHandshakeRecord = 0x16;
  char first = kHandshakeRecord;
  if (net::WaitFor(socket, POLLIN, deadline)) recv(socket, &first, 1, MSG_PEEK);
  return first != kHandshakeRecord;
}

}  // namespace

TcpServer::TcpServer(EventLoop& loop, CoreClient& core, RpcServers& rpc, Firing& firing,
                     UniqueFd socket, std::optional<certs::TlsContext> tls, Caller anonymous)
    : loop_(loop),
      core_(core),
      rpc_(rpc),
      firing_(firing),
      tls_(std::move(tls)),
      anonymous_(std::move(anonymous)),
      listener_(loop, std::move(socket), [this](UniqueFd fd) { Accept(std::move(fd)); }) {}

void TcpServer::Stop() {
  const auto end_connections = [this] {
    stopped_ = true;
    for (Connection& connection : connections_) shutdown(connection.stream.fd(), SHUT_RDWR);
    return connections_.empty();
  };
  while (!core_.OnLoop(end_connections)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void TcpServer::Accept(UniqueFd socket) {
  if (stopped_) return;
  if (connections_.size() >= kMaxConnections) {
    // Connections that say nothing must not keep real callers out.
    const auto silent = std::find_if(connections_.begin(), connections_.end(),
                                     [](auto& other) { return !other.admitted.exchange(true); });
    if (silent == connections_.end()) {
      spdlog::warn("refused {}: {} connections are open", net::PeerAddress(socket.get()),
                   kMaxConnections);
      return;
    }
    shutdown(silent->stream.fd(), SHUT_RDWR);
  }
  net::TuneConnection(socket.get());
  const auto connection = connections_.emplace(connections_.end(), std::move(socket));
  try {
    connection->thread = std::thread([this, connection] {
      Serve(*connection);
      connection->stream.Finish(After(kFinishTimeout));
      loop_.Post([this, connection] {
        connection->thread.join();
        connections_.erase(connection);
      });
    });
  } catch (const std::system_error& error) {
    spdlog::error("cannot start a thread for a connection: {}", error.what());
    connections_.erase(connection);
  }
}

void TcpServer::Serve(Connection& connection) {
  net::Stream& stream = connection.stream;
  const std::string peer = net::PeerAddress(stream.fd());
  const net::Deadline deadline = After(kGreetingTimeout);
  Caller caller = anonymous_;
  if (tls_) {
    if (BeginsWithoutTls(stream.fd(), deadline)) {
      ++TheCounters().refused_connections;
      spdlog::warn("refused {}: it does not use TLS", peer);
      const auto error = absl::UnauthenticatedError("this port needs TLS; give --certs-dir DIR");
      return stream.Write(dyno::Frame(DynoFailure(error)), deadline).IgnoreError();
    }
    if (const absl::Status status = stream.StartTls(tls_->NewSession(), deadline); !status.ok()) {
      const auto verdict = SSL_get_verify_result(stream.tls());
      if (absl::IsUnauthenticated(status)) ++TheCounters().refused_connections;
      spdlog::log(
          absl::IsUnauthenticated(status) ? spdlog::level::warn : spdlog::level::debug,
          "refused {}: {}", peer,
          verdict == X509_V_OK ? ErrorText(status) : X509_verify_cert_error_string(verdict));
      return;
    }
    caller = {certs::SubjectOf(SSL_get0_peer_certificate(stream.tls())), geteuid(), true};
    if (certs::IsPeer(stream.tls())) return ServeFrame(connection, caller, deadline);
  }
  if (!stream.NegotiatedHttp2()) {
    const auto start = stream.Peek(dyno::kHeaderBytes, deadline);
    if (!start.ok()) return;
    if (*start != "PRI ") return ServeFrame(connection, caller, deadline);
  }
  connection.admitted = true;

  int pair[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0) return;
  const UniqueFd local(pair[0]);
  rpc_.Serve(caller, UniqueFd(pair[1]));
  stream.Bridge(local.get());
}

void TcpServer::ServeFrame(Connection& connection, const Caller& caller, net::Deadline deadline) {
  net::Stream& stream = connection.stream;
  const auto size = dyno::BodyBytes(stream.Read(dyno::kHeaderBytes, deadline).value_or(""));
  const auto body = size.ok() ? stream.Read(*size, deadline) : size.status();
  if (size.ok() && !body.ok()) return;
  connection.admitted = true;
  std::string reply;
  if (!body.ok()) {
    reply = DynoFailure(body.status());
  } else if (body->starts_with(Firing::kFramePrefix)) {
    reply = firing_.AnswerFrame(caller, *body);
  } else if (certs::IsPeer(stream.tls())) {
    reply = DynoFailure(absl::PermissionDeniedError("another daemon can only fire rules"));
  } else {
    reply = AnswerDyno(core_, caller, *body);
  }
  stream.Write(dyno::Frame(reply), After(kGreetingTimeout)).IgnoreError();
}

}  // namespace npud
