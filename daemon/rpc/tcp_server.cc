#include "daemon/rpc/tcp_server.h"

#include <absl/cleanup/cleanup.h>
#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <algorithm>

#include "common/api/status.h"
#include "common/dyno/frame.h"
#include "common/net/tcp.h"
#include "daemon/dyno/dyno_service.h"
#include "daemon/system/counters.h"

namespace npud {
namespace {

constexpr std::chrono::seconds kHandshakeTimeout{10};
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

TcpServer::TcpServer(Services services, UniqueFd socket, Caller anonymous)
    : services_(services),
      anonymous_(std::move(anonymous)),
      listener_(services.loop, std::move(socket), [this](UniqueFd fd) { Accept(std::move(fd)); }) {}

void TcpServer::EndDistrustedConnections() {
  const auto tls = services_.credentials.Current();
  const std::lock_guard lock(mutex_);
  for (const auto& [socket, peer] : peers_) {
    const int verdict = tls->server.trust().Verify(peer.chain);
    if (verdict == X509_V_OK) continue;
    spdlog::warn("disconnected {}: {}", Printable(peer.caller.name),
                 X509_verify_cert_error_string(verdict));
    shutdown(socket, SHUT_RDWR);
  }
}

void TcpServer::Stop() {
  const auto end_connections = [this] {
    stopped_ = true;
    for (Connection& connection : connections_) shutdown(connection.stream.fd(), SHUT_RDWR);
    return connections_.empty();
  };
  while (!services_.core.OnLoop(end_connections))
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

size_t TcpServer::MaxConnections() const {
  return kCallersAtTheirLimit * services_.rpc.max_connections_per_caller();
}

absl::Status TcpServer::PortIsFull() const {
  return absl::ResourceExhaustedError(
      absl::StrCat("npud's port is at its limit of ", MaxConnections(),
                   " connections; try again later, or raise its --max-connections"));
}

bool TcpServer::MakeRoom() {
  const auto has_slot = [](const Connection& each) { return each.has_slot.load(); };
  if (connections_.size() < MaxConnections() ||
      std::cmp_less(std::count_if(connections_.begin(), connections_.end(), has_slot),
                    MaxConnections())) {
    return true;
  }
  // Connections that say nothing must not keep real callers out.
  const auto silent = std::find_if(connections_.begin(), connections_.end(), [](auto& other) {
    return other.has_slot && !other.admitted.exchange(true);
  });
  if (silent == connections_.end()) return false;
  silent->has_slot = false;
  shutdown(silent->stream.fd(), SHUT_RDWR);
  return true;
}

void TcpServer::Accept(UniqueFd socket) {
  if (stopped_) return;
  const bool has_slot = MakeRoom();
  if (!has_slot && connections_.size() >= MaxConnections() + kMaxConnectionsWithoutSlot) {
    spdlog::warn("refused {}: {}", net::PeerAddress(socket.get()), ErrorText(PortIsFull()));
    return;
  }
  net::TuneConnection(socket.get());
  const auto connection = connections_.emplace(connections_.end(), std::move(socket), has_slot);
  try {
    connection->thread = std::thread([this, connection] {
      Serve(*connection);
      connection->stream.Finish(After(kFinishTimeout));
      services_.loop.Post([this, connection] {
        connection->thread.join();
        connections_.erase(connection);
      });
    });
  } catch (const std::system_error& error) {
    spdlog::error("cannot start a thread for a connection: {}", error.what());
    connections_.erase(connection);
  }
}

std::optional<Caller> TcpServer::Identify(net::Stream& stream, net::Deadline deadline) {
  const std::string address = net::PeerAddress(stream.fd());
  const bool lacks_tls = services_.credentials.Current() && BeginsWithoutTls(stream.fd(), deadline);
  if (lacks_tls) {
    ++GlobalCounters().refused_connections;
    spdlog::warn("refused {}: it does not use TLS", address);
    const auto error = absl::UnauthenticatedError("this port needs TLS; give --certs-dir DIR");
    stream.Write(dyno::Frame(DynoFailure(error)), deadline).IgnoreError();
    return std::nullopt;
  }
  const auto tls = services_.credentials.Current();
  AuthenticatedPeer peer{anonymous_};
  std::string serial;
  if (tls) {
    if (const absl::Status status = stream.StartTls(tls->server.NewSession(), deadline);
        !status.ok()) {
      if (absl::IsUnauthenticated(status)) ++GlobalCounters().refused_connections;
      spdlog::log(absl::IsUnauthenticated(status) ? spdlog::level::warn : spdlog::level::debug,
                  "refused {}: {}", address,
                  Printable(certs::ExplainRefusal(stream.tls(), ErrorText(status))));
      return std::nullopt;
    }
    peer.chain = certs::ProvedChain(stream.tls());
    peer.caller = {certs::SubjectOf(peer.chain.front().get()), geteuid(), true};
    serial = ", with certificate " + certs::SerialOf(peer.chain.front().get());
  }
  const std::lock_guard lock(mutex_);
  // A reload during the handshake did not see this connection.
  if (const auto now = services_.credentials.Current();
      now != tls && now->server.trust().Verify(peer.chain) != X509_V_OK) {
    spdlog::warn("refused {}: {} is no longer trusted", address, Printable(peer.caller.name));
    return std::nullopt;
  }
  spdlog::info("{} connected from {}{}", Printable(peer.caller.name), address, serial);
  return (peers_[stream.fd()] = std::move(peer)).caller;
}

size_t TcpServer::CountFrames(const Caller& caller, int socket) {
  const std::lock_guard lock(mutex_);
  peers_.at(socket).has_sent_frame = true;
  return std::count_if(peers_.begin(), peers_.end(), [&](const auto& each) {
    return each.second.has_sent_frame && each.second.caller == caller;
  });
}

void TcpServer::Serve(Connection& connection) {
  net::Stream& stream = connection.stream;
  const net::Deadline deadline = After(kHandshakeTimeout);
  const std::optional<Caller> identified = Identify(stream, deadline);
  if (!identified) return;
  const Caller& caller = *identified;
  const absl::Cleanup forget = [&] {
    const std::lock_guard lock(mutex_);
    peers_.erase(stream.fd());
  };
  if (certs::IsPeer(stream.tls())) return ServeFrame(connection, caller, deadline);
  if (!stream.NegotiatedHttp2()) {
    const auto start = stream.Peek(dyno::kHeaderBytes, deadline);
    if (!start.ok()) return;
    if (*start != "PRI ") return ServeFrame(connection, caller, deadline);
  }
  connection.admitted = true;

  int pair[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0) return;
  const UniqueFd local(pair[0]);
  if (connection.has_slot) {
    connection.has_slot = services_.rpc.Serve(caller, UniqueFd(pair[1]));
  } else {
    services_.rpc.Refuse(caller, PortIsFull(), UniqueFd(pair[1]));
  }
  stream.Bridge(local.get());
}

void TcpServer::ServeFrame(Connection& connection, const Caller& caller, net::Deadline deadline) {
  net::Stream& stream = connection.stream;
  const auto size = dyno::BodyBytes(stream.Read(dyno::kHeaderBytes, deadline).value_or(""));
  const auto body = size.ok() ? stream.Read(*size, deadline) : size.status();
  if (size.ok() && !body.ok()) return;
  connection.admitted = true;
  const bool has_room =
      CountFrames(caller, stream.fd()) <= services_.rpc.max_connections_per_caller();
  const Admission admit = [&](const std::string& request) {
    absl::Status status = services_.rate_limiter.Admit(caller, request);
    if (!connection.has_slot) status.Update(PortIsFull());
    if (!has_room) status.Update(services_.rpc.TooManyConnections());
    return status;
  };
  std::string reply;
  if (!body.ok()) {
    spdlog::warn("refused {}: {}", Printable(caller.name), ErrorText(body.status()));
    reply = DynoFailure(body.status());
  } else if (body->starts_with(RuleRunner::kFramePrefix)) {
    reply = services_.runner.AnswerFrame(caller, *body, admit);
  } else if (certs::IsPeer(stream.tls())) {
    spdlog::warn("refused {}: another daemon can only fire rules", Printable(caller.name));
    reply = DynoFailure(absl::PermissionDeniedError("another daemon can only fire rules"));
  } else {
    reply = AnswerDyno(services_.core, caller, *body, admit);
  }
  stream.Write(dyno::Frame(reply), After(kHandshakeTimeout)).IgnoreError();
}

}  // namespace npud
