// Serves jobs without a shim on dynolog's addresses: stock PyTorch, and msMonitor's plugin.
#pragma once

#include "daemon/dyno/fabric_socket.h"
#include "daemon/dyno/metric_log.h"
#include "daemon/dyno/poller.h"

namespace npud {

class FabricServer {
 public:
  FabricServer(Poller::Services services, bool log_records)
      : services_(services), log_records_(log_records) {}

  // Writes npu-monitor's records there too, for TensorBoard.
  absl::Status LogRecordsTo(const std::string& folder);
  // Fails if another daemon has an address. One that merely cannot be made is a warning.
  absl::Status Listen();

 private:
  struct Address {
    std::unique_ptr<FabricSocket> socket;
    EventLoop::Handle watch;
  };
  using Key = std::tuple<Reach, uid_t, pid_t, int64_t>;  // The last is a pid that is only claimed.

  void Drain(FabricSocket& socket, Reach reach);
  void Handle(FabricSocket& socket, Reach reach, const FabricSocket::Received& received);
  // Null if there are too many.
  Poller* PollerFor(const ucred& sender, Reach reach, int64_t claimed_pid, int64_t job_id);
  // The plugin that serves a rank, or null.
  Poller* PluginOf(const ucred& sender);

  Poller::Services services_;
  const bool log_records_;
  std::optional<MetricLog> metric_log_;
  std::vector<Address> addresses_;
  std::map<Key, std::shared_ptr<Poller>> pollers_;
};

}  // namespace npud
