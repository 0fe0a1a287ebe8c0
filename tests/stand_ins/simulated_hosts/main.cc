// Usage: simulated_hosts CERTS_DIR FIRST COUNT ALL SLOW_HOST
// Serves hosts FIRST to FIRST + COUNT - 1 of a cluster of ALL. Each has a port on loopback, with
// real mutual TLS and real gRPC. Prints their addresses, and then "ready".
#include <absl/synchronization/mutex.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>
#include <poll.h>
#include <sys/socket.h>

#include <csignal>

#include "certs/tls_context.h"
#include "common/net/async_stream.h"
#include "common/net/tcp.h"
#include "tests/stand_ins/simulated_hosts/service.h"

namespace npud::simulation {
namespace {

net::Task Serve(int fd, int host, const certs::TlsContext& tls, grpc::Server& server) {
  net::Stream stream{UniqueFd(fd)};
  net::TuneConnection(fd);
  stream.UseTls(tls.NewSession());
  net::Deadline deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  const absl::Status status = co_await net::AsyncHandshake(stream, deadline);
  int pair[2];
  if (!status.ok() || socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) != 0) co_return;
  AssignConnection(pair[1], host);
  grpc::AddInsecureChannelFromFd(&server, pair[1]);
  net::StartBridge(std::move(stream), UniqueFd(pair[0]));
}

net::Task Listen(int listener, int host, const certs::TlsContext& tls, grpc::Server& server) {
  while (true) {
    co_await net::AsyncWaitFor(listener, POLLIN, net::Deadline::max());
    const int fd = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK);
    if (fd >= 0) net::Spawn([&, fd] { return Serve(fd, host, tls, server); });
  }
}

int Run(char** argv) {
  net::RaiseDescriptorLimit();
  certs::KeyPassword none;
  const auto tls = certs::TlsContext::Load(argv[1], certs::TlsContext::Role::kServer, none).value();
  const auto service = NewService({std::stoi(argv[4]), std::stoi(argv[5])});
  grpc::ServerBuilder builder;
  builder.RegisterService(service.get());
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  const auto server = builder.BuildAndStart();
  if (!net::StartIoThread().ok()) return 1;
  for (int host = std::stoi(argv[2]), end = host + std::stoi(argv[3]); host < end; ++host) {
    const int listener = net::ListenTcp("127.0.0.1", 0).value().release();
    std::puts(net::LocalAddress(listener).c_str());
    net::Spawn([&, listener, host] { return Listen(listener, host, tls, *server); });
  }
  std::puts("ready");
  std::fflush(stdout);
  server->Wait();
  return 0;
}

}  // namespace
}  // namespace npud::simulation

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  return argc == 6 ? npud::simulation::Run(argv) : 2;
}
