// The TCP port, for gRPC, dyno's frames and other daemons' firings.
// Each connection has a thread, so a slow handshake or client delays no one.
#pragma once

#include <atomic>
#include <list>
#include <optional>
#include <thread>

#include "certs/tls_context.h"
#include "daemon/listener.h"
#include "daemon/rpc_servers.h"
#include "daemon/rules/firing.h"
#include "net/stream.h"

namespace npud {

class TcpServer {
 public:
  static constexpr size_t kMaxConnections = 512;

  // Without `tls` the port is plain, and every caller is `anonymous`.
  TcpServer(EventLoop& loop, CoreClient& core, RpcServers& rpc, Firing& firing, UniqueFd socket,
            std::optional<certs::TlsContext> tls, Caller anonymous);

  // Ends all connections, and takes no more. Call it after RpcServers::Shutdown, from another
  // thread, while the loop still runs: their calls need it.
  void Stop();

 private:
  struct Connection {
    explicit Connection(UniqueFd socket) : stream(std::move(socket)) {}

    net::Stream stream;
    std::atomic<bool> admitted = false;  // It has shown who it is and what it speaks.
    std::thread thread;
  };
  using Connections = std::list<Connection>;

  void Accept(UniqueFd socket);
  void Serve(Connection& connection);
  void ServeFrame(Connection& connection, const Caller& caller, net::Deadline deadline);

  EventLoop& loop_;
  CoreClient& core_;
  RpcServers& rpc_;
  Firing& firing_;
  const std::optional<certs::TlsContext> tls_;
  const Caller anonymous_;
  Connections connections_;  // Oldest first. Loop thread only.
  bool stopped_ = false;     // The same.
  Listener listener_;
};

}  // namespace npud
