// Joins the adapters to the core, and runs their loop on a thread.
#pragma once

#include <memory>
#include <optional>
#include <thread>

#include "certs/credentials.h"
#include "daemon/config/config.h"
#include "daemon/dyno/fabric_server.h"
#include "daemon/metrics/metrics_server.h"
#include "daemon/rpc/tcp_server.h"
#include "daemon/rules/rule_watcher.h"
#include "daemon/shims/shim_server.h"
#include "daemon/store/capture_store.h"
#include "daemon/system/linux_host.h"
#include "daemon/system/local_sockets.h"

namespace npud {

class Daemon {
 public:
  // Returns once it takes requests. The arguments outlive it.
  static absl::StatusOr<std::unique_ptr<Daemon>> Start(const Config& config,
                                                       certs::Credentials& credentials);
  // Lets calls in progress end, and saves what is unsaved.
  ~Daemon();

  // Reads the certificates again, and ends the connections that they no longer admit.
  absl::Status Reload();
  // Returns once the loop has had a turn.
  void AwaitLoop() {
    core_.OnLoop([] {});
  }

 private:
  Daemon(const Config& config, certs::Credentials& credentials, RuntimeFolder folder,
         std::unique_ptr<StateFile> state);

  absl::Status OpenMetrics();
  absl::Status OpenPort();
  absl::Status OpenLocalSockets();
  void ServeLocalCaller(UniqueFd connection);

  const Config& config_;
  certs::Credentials& credentials_;
  RuntimeFolder folder_;
  const std::unique_ptr<StateFile> state_;  // Null without --state-dir.
  EventLoop loop_;
  const LinuxHost host_;
  WorkerPool workers_;
  HeldFiles held_files_;
  EndedRecords ended_;
  CoreClient core_;
  RateLimiter rate_limiter_;
  RuleStore rules_;
  RuleRunner runner_;
  RpcServers rpc_;
  std::optional<MetricsServer> metrics_;
  std::optional<TcpServer> port_;
  FabricServer fabric_;
  ShimServer shims_;
  LocalSockets sockets_;
  std::optional<CaptureStore> storage_;
  std::optional<RuleWatcher> watcher_;
  std::thread loop_thread_;
};

}  // namespace npud
