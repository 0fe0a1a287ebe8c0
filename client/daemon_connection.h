#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <string>

#include "ipc/unique_fd.h"
#include "npud/v1/npud.pb.h"

namespace npud {

// One daemon. Calls block, and all but Watch have a deadline. UNAVAILABLE means that the daemon
// was not reached or was lost; other errors are its answers.
class DaemonConnection {
 public:
  using Observer = std::function<void(const v1::Capture&)>;

  virtual ~DaemonConnection() = default;
  virtual absl::StatusOr<v1::Version> Version() = 0;
  virtual absl::StatusOr<v1::HostStatus> Status() = 0;
  virtual absl::StatusOr<v1::Capture> Start(const v1::StartCaptureRequest& request) = 0;
  virtual absl::StatusOr<v1::Capture> Cancel(const std::string& id) = 0;
  virtual absl::StatusOr<v1::CaptureList> List() = 0;
  // Returns once the capture has settled.
  virtual absl::Status Watch(const std::string& id, const Observer& observer) = 0;
};

// Speaks gRPC on a connected local socket.
std::unique_ptr<DaemonConnection> NewNpudConnection(UniqueFd socket);

}  // namespace npud
