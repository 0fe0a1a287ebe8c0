#include "daemon/daemon.h"

#include <spdlog/spdlog.h>

#include "common/net/tcp.h"
#include "daemon/metrics/exposition.h"
#include "ipc/local_socket.h"
#include "ipc/runtime_dir.h"

namespace npud {

absl::StatusOr<std::unique_ptr<Daemon>> Daemon::Start(const Config& config,
                                                      certs::Credentials& credentials) {
  net::RaiseDescriptorLimit();
  auto folder = RuntimeFolder::Claim();
  if (!folder.ok()) return folder.status();
  auto state = config.state_dir.empty() ? nullptr : StateFile::Open(config.state_dir);
  if (!state.ok()) return state.status();
  std::unique_ptr<Daemon> daemon(
      new Daemon(config, credentials, *std::move(folder), *std::move(state)));

  absl::Status status = daemon->rules_.Load();
  if (status.ok() && config.metrics_port) status = daemon->OpenMetrics();
  if (status.ok() && config.listen_on_tcp) status = daemon->OpenPort();
  if (config.ipc_monitor && !config.metric_log_dir.empty()) {
    // Not fatal: captures matter more, and the folder may appear later.
    const absl::Status logging = daemon->fabric_.LogRecordsTo(config.metric_log_dir);
    if (!logging.ok()) spdlog::warn("{}", ErrorText(logging));
  }
  if (status.ok() && config.ipc_monitor) status = daemon->fabric_.Listen();
  if (status.ok()) status = daemon->OpenLocalSockets();
  if (status.ok() && daemon->state_)
    status = daemon->storage_.emplace(daemon->core_, *daemon->state_).Start();
  if (!status.ok()) return status;
  daemon->watcher_.emplace(daemon->core_, daemon->rules_, daemon->runner_);
  daemon->loop_thread_ = std::thread(&EventLoop::Run, &daemon->loop_);
  spdlog::info("npud {} is ready on {}", NPUD_VERSION, daemon->folder_.path());
  return daemon;
}

Daemon::Daemon(const Config& config, certs::Credentials& credentials, RuntimeFolder folder,
               std::unique_ptr<StateFile> state)
    : config_(config),
      credentials_(credentials),
      folder_(std::move(folder)),
      state_(std::move(state)),
      workers_(loop_),
      held_files_(loop_, workers_),
      ended_(loop_, host_, config.state_dir),
      core_(loop_, host_, held_files_, ended_, config.policy),
      rate_limiter_(host_, config.max_request_rate),
      rules_(host_, state_.get()),
      runner_(core_, rules_, credentials),
      rpc_(core_, rules_, rate_limiter_, config.max_connections),
      fabric_({loop_, workers_, core_.core(), host_}, config.log_records),
      shims_(loop_, core_.core(), held_files_, ended_),
      sockets_(loop_, folder_) {}

// Calls in progress need the loop, so it runs until they have ended.
Daemon::~Daemon() {
  if (!loop_thread_.joinable()) return;
  core_.Close();
  rpc_.Shutdown();
  watcher_->Stop();
  if (port_) port_->Stop();
  if (metrics_) metrics_->Stop();
  if (storage_) storage_->Stop();
  loop_.Stop();
  loop_thread_.join();
  ended_.Close();
}

absl::Status Daemon::Reload() {
  if (!credentials_.Current()) {
    spdlog::info(
        "there are no certificates to reload; changes to flags take effect after a restart");
    return absl::OkStatus();
  }
  if (absl::Status status = credentials_.Load(); !status.ok()) return status;
  port_->EndDistrustedConnections();
  spdlog::info("reloaded the certificates in {}", config_.certs_dir);
  return absl::OkStatus();
}

absl::Status Daemon::OpenMetrics() {
  auto socket = net::ListenTcp(config_.metrics_bind, *config_.metrics_port);
  if (!socket.ok()) return Invalid(ErrorText(socket.status()), "--metrics-port");
  spdlog::info("metrics are at http://{}/metrics", net::LocalAddress(socket->get()));
  metrics_.emplace(loop_, *std::move(socket), [this] {
    const auto tls = credentials_.Current();
    return RenderMetrics(core_, tls ? tls->server.Expiries() : Expiries());
  });
  return absl::OkStatus();
}

absl::Status Daemon::OpenPort() {
  auto socket = net::ListenTcp(config_.bind, config_.port);
  if (absl::IsAlreadyExists(socket.status())) {
    return absl::AlreadyExistsError(ErrorText(socket.status()) +
                                    "; another npud or dynolog may be running. Stop it, or "
                                    "choose another --port");
  }
  if (!socket.ok()) return socket.status();
  spdlog::info("listening on {} {}", net::LocalAddress(socket->get()),
               credentials_.Current() ? "with mutual TLS" : "without TLS or authentication");
  port_.emplace(TcpServer::Services{loop_, core_, rate_limiter_, rpc_, runner_, credentials_},
                *std::move(socket), Caller{"anonymous", geteuid(), config_.allow_anonymous});
  return absl::OkStatus();
}

absl::Status Daemon::OpenLocalSockets() {
  sockets_.Add(SOCK_SEQPACKET, ipc::kJobsSocket,
               [this](UniqueFd connection) { shims_.Accept(std::move(connection)); });
  sockets_.Add(SOCK_STREAM, ipc::kControlSocket,
               [this](UniqueFd connection) { ServeLocalCaller(std::move(connection)); });
  if (config_.enable_jobs) sockets_.EnableJobs();
  return sockets_.Open();
}

void Daemon::ServeLocalCaller(UniqueFd connection) {
  const auto peer = ipc::PeerCredentials(connection.get());
  if (!peer) return;
  const bool admin =
      peer->uid == 0 ||
      (config_.admin_group && PeerIsInGroup(connection.get(), *peer, *config_.admin_group));
  rpc_.Serve({UserName(peer->uid), peer->uid, admin}, std::move(connection));
}

}  // namespace npud
