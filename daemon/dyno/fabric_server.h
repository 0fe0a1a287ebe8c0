// Serves jobs without a shim on dynolog's addresses: stock PyTorch, and msMonitor's plugin.
#pragma once

#include "daemon/dyno/fabric_socket.h"
#include "daemon/dyno/metric_log.h"
#include "daemon/dyno/shimless_job.h"

namespace npud {

class FabricServer {
 public:
  FabricServer(ShimlessJob::Services services, bool log_records)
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
  using Key =
      std::tuple<LinkKind, uid_t, pid_t, int64_t>;  // The last is a pid that is only claimed.

  void Drain(FabricSocket& socket, LinkKind kind);
  void Handle(FabricSocket& socket, LinkKind kind, const FabricSocket::Received& received);
  // Null if there are too many.
  ShimlessJob* JobFor(const ucred& sender, LinkKind kind, int64_t claimed_pid, int64_t job_id);
  // The plugin that serves a rank, or null.
  ShimlessJob* PluginOf(const ucred& sender);

  ShimlessJob::Services services_;
  const bool log_records_;
  std::optional<MetricLog> metric_log_;
  std::vector<Address> addresses_;
  std::map<Key, std::shared_ptr<ShimlessJob>> jobs_;
};

}  // namespace npud
