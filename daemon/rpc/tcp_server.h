// The TCP port, for gRPC, dyno's frames and other daemons' firings.
// Each connection has a thread, so a slow handshake or client delays no one.
#pragma once

#include <atomic>
#include <list>
#include <optional>
#include <thread>

#include "certs/credentials.h"
#include "common/net/stream.h"
#include "daemon/rpc/rpc_servers.h"
#include "daemon/rules/rule_runner.h"
#include "daemon/system/listener.h"

namespace npud {

class TcpServer {
 public:
  struct Services {
    EventLoop& loop;
    CoreClient& core;
    RateLimiter& rate_limiter;
    RpcServers& rpc;
    RuleRunner& runner;
    const certs::Credentials& credentials;
  };

  // The port takes this many times the connections that one caller may have.
  static constexpr size_t kCallersAtTheirLimit = 4;
  // So many more are told why they are refused. Further ones are closed at once.
  static constexpr size_t kMaxConnectionsWithoutSlot = 4 * RpcServers::kMaxRefusedConnections;

  // Without certificates the port is plain, and every caller is `anonymous`.
  TcpServer(Services services, UniqueFd socket, Caller anonymous);

  // After the certificates have changed. Thread-safe.
  void EndDistrustedConnections();

  // Ends all connections, and takes no more. Call it after RpcServers::Shutdown, from another
  // thread, while the loop still runs: their calls need it.
  void Stop();

 private:
  struct Connection {
    Connection(UniqueFd socket, bool has_slot) : stream(std::move(socket)), has_slot(has_slot) {}

    net::Stream stream;
    std::atomic<bool> has_slot;          // Else it is there only to be told why it is refused.
    std::atomic<bool> admitted = false;  // It has shown who it is and what it speaks.
    std::thread thread;
  };
  using Connections = std::list<Connection>;

  struct AuthenticatedPeer {
    Caller caller;
    certs::Chain chain;  // Empty on a plain port.
    bool has_sent_frame = false;
  };

  size_t MaxConnections() const;
  absl::Status PortIsFull() const;
  // Returns whether there is a slot for one more connection.
  bool MakeRoom();
  void Accept(UniqueFd socket);
  void Serve(Connection& connection);
  // Nothing, with the reason logged, if the connection is to end.
  std::optional<Caller> Identify(net::Stream& stream, net::Deadline deadline);
  void ServeFrame(Connection& connection, const Caller& caller, net::Deadline deadline);
  // How many of the caller's frames are being answered, with the one on `socket`.
  size_t CountFrames(const Caller& caller, int socket);

  const Services services_;
  const Caller anonymous_;
  Connections connections_;  // Oldest first. Loop thread only.
  bool stopped_ = false;     // The same.
  std::mutex mutex_;
  std::map<int, AuthenticatedPeer> peers_;  // By socket, while it is open. Guarded by the mutex.
  Listener listener_;
};

}  // namespace npud
