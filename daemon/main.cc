// npud: joins the adapters to the core, and runs until SIGTERM or SIGINT.
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/signalfd.h>

#include <csignal>
#include <cstdio>
#include <thread>

#include "daemon/capture_recorder.h"
#include "daemon/config.h"
#include "daemon/core_client.h"
#include "daemon/fabric/fabric_server.h"
#include "daemon/linux_host.h"
#include "daemon/metrics/exposition.h"
#include "daemon/metrics/metrics_server.h"
#include "daemon/rpc_servers.h"
#include "daemon/rules/watcher.h"
#include "daemon/runtime_folder.h"
#include "daemon/shim_server.h"
#include "daemon/tcp_server.h"
#include "ipc/local_socket.h"
#include "ipc/runtime_dir.h"
#include "net/tcp.h"
#include "proto/status.h"

namespace npud {
namespace {

// Must run before any thread starts, so that all of them inherit the mask.
UniqueFd CatchStopSignals() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGHUP, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return UniqueFd(signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC));
}

void ServeLocalCaller(const Config& config, RpcServers& rpc, UniqueFd connection) {
  const auto peer = ipc::PeerCredentials(connection.get());
  if (!peer) return;
  const bool admin = peer->uid == 0 || (config.admin_group && PeerIsInGroup(connection.get(), *peer,
                                                                            *config.admin_group));
  rpc.Serve({UserName(peer->uid), peer->uid, admin}, std::move(connection));
}

using OptionalTls = std::optional<certs::TlsContext>;

absl::StatusOr<OptionalTls> LoadTls(const Config& config, certs::TlsContext::Role role) {
  if (config.certs_dir.empty()) return OptionalTls();
  auto loaded = certs::TlsContext::Load(config.certs_dir, role);
  if (!loaded.ok()) return loaded.status();
  return OptionalTls(*std::move(loaded));
}

absl::StatusOr<std::unique_ptr<MetricsServer>> OpenMetrics(const Config& config, EventLoop& loop,
                                                           CoreClient& core,
                                                           const Expiries& expiries) {
  if (!config.metrics_port) return nullptr;
  auto socket = net::ListenTcp(config.metrics_bind, *config.metrics_port);
  if (!socket.ok()) return InvalidIf(ErrorText(socket.status()), "--metrics-port");
  spdlog::info("metrics are at http://{}/metrics", net::LocalAddress(socket->get()));
  return std::make_unique<MetricsServer>(
      loop, *std::move(socket), [&core, expiries] { return RenderMetrics(core, expiries); });
}

absl::StatusOr<std::unique_ptr<TcpServer>> OpenPort(const Config& config, EventLoop& loop,
                                                    CoreClient& core, RpcServers& rpc,
                                                    Firing& firing, OptionalTls tls) {
  if (!config.listen_on_tcp) return nullptr;
  auto socket = net::ListenTcp(config.bind, config.port);
  if (absl::IsAlreadyExists(socket.status())) {
    return absl::AlreadyExistsError(ErrorText(socket.status()) +
                                    "; another npud or dynolog may be running. Stop it, or "
                                    "choose another --port");
  }
  if (!socket.ok()) return socket.status();
  spdlog::info("listening on {} {}", net::LocalAddress(socket->get()),
               tls ? "under mutual TLS" : "without TLS or authentication");
  return std::make_unique<TcpServer>(loop, core, rpc, firing, *std::move(socket), std::move(tls),
                                     Caller{"anonymous", geteuid(), config.allow_anonymous});
}

absl::Status RunDaemon(const Config& config) {
  const UniqueFd stop_signals = CatchStopSignals();
  net::RaiseDescriptorLimit();
  const auto folder = RuntimeFolder::Claim();
  if (!folder.ok()) return folder.status();
  auto server_tls = LoadTls(config, certs::TlsContext::Role::kServer);
  if (!server_tls.ok()) return server_tls.status();
  auto peer_tls = LoadTls(config, certs::TlsContext::Role::kPeer);
  if (!peer_tls.ok()) return peer_tls.status();
  const auto state = config.state_dir.empty() ? nullptr : StateFile::Open(config.state_dir);
  if (!state.ok()) return state.status();

  EventLoop loop;
  const LinuxHost host;
  Workers workers(loop);
  HeldFiles held_files(loop, workers);
  CoreClient core(loop, host, held_files);
  RuleBook rules(host, state->get());
  if (absl::Status status = rules.Load(); !status.ok()) return status;
  Firing firing(core, rules, *std::move(peer_tls));
  RpcServers rpc(core, rules);
  const OptionalTls& tls = *server_tls;
  const auto metrics = OpenMetrics(config, loop, core, tls ? tls->Expiries() : Expiries());
  if (!metrics.ok()) return metrics.status();
  const auto port = OpenPort(config, loop, core, rpc, firing, *std::move(server_tls));
  if (!port.ok()) return port.status();
  FabricServer fabric({loop, workers, core.core(), host}, config.log_records);
  if (config.ipc_monitor) {
    if (absl::Status status = fabric.Listen(); !status.ok()) return status;
  }
  auto jobs_socket = (*folder)->Listen(SOCK_SEQPACKET, ipc::kJobsSocket);
  if (!jobs_socket.ok()) return jobs_socket.status();
  auto control_socket = (*folder)->Listen(SOCK_STREAM, ipc::kControlSocket);
  if (!control_socket.ok()) return control_socket.status();
  const ShimServer shims(loop, core.core(), held_files, *std::move(jobs_socket));
  const Listener control(loop, *std::move(control_socket), [&](UniqueFd connection) {
    ServeLocalCaller(config, rpc, std::move(connection));
  });
  const auto recorder = *state ? CaptureRecorder::Start(core, **state) : nullptr;
  if (!recorder.ok()) return recorder.status();
  RuleWatcher watcher(core, rules, firing);

  // Calls in progress need the loop, so it runs until they have ended.
  std::jthread stopper;
  EventLoop::Handle signal_watch = loop.WatchReadable(stop_signals.get(), [&] {
    signal_watch.reset();
    spdlog::info("shutting down; captures in progress go on in their jobs");
    stopper = std::jthread([&] {
      core.Close();
      rpc.Shutdown();
      watcher.Stop();
      if (*port) (*port)->Stop();
      if (*metrics) (*metrics)->Stop();
      if (*recorder) (*recorder)->Stop();
      loop.Stop();
    });
  });
  spdlog::info("npud {} is ready on {}", NPUD_VERSION, (*folder)->path());
  loop.Run();
  return absl::OkStatus();
}

}  // namespace
}  // namespace npud

int main(int argc, char** argv) {
  const auto config = npud::ParseConfig({argv + 1, argv + argc});
  absl::Status status = config.status();
  if (config.ok() && !config->text_to_print.empty()) {
    std::fputs(config->text_to_print.c_str(), stdout);
  } else if (config.ok()) {
    spdlog::set_default_logger(spdlog::stderr_color_mt("npud"));
    spdlog::set_pattern("%Y-%m-%d %T.%e %^%l%$ %v");
    spdlog::set_level(config->verbose ? spdlog::level::debug : spdlog::level::info);
    for (const std::string& warning : config->warnings) spdlog::warn("{}", warning);
    if (geteuid() == 0) spdlog::warn("running as root, which npud does not need");
    status = npud::RunDaemon(*config);
  }
  if (status.ok()) return 0;
  std::fprintf(stderr, "npud: %s\n", npud::ErrorText(status).c_str());
  return config.ok() ? 1 : 2;
}
