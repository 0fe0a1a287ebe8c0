#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <string>

#include "common/base/unique_fd.h"
#include "npud/v1/npud.pb.h"

namespace npud {

// One daemon. Calls block, and all but the streams have a deadline. UNAVAILABLE means that the
// daemon was not reached or was lost; other errors are its answers.
class DaemonConnection {
 public:
  using Observer = std::function<void(const v1::Capture&)>;
  using ChunkSink = std::function<absl::Status(const v1::FileChunk&)>;

  virtual ~DaemonConnection() = default;
  virtual absl::StatusOr<v1::Version> Version() = 0;
  virtual absl::StatusOr<v1::HostStatus> Status() = 0;
  virtual absl::StatusOr<v1::Capture> Start(const v1::StartCaptureRequest& request) = 0;
  virtual absl::StatusOr<v1::Capture> Preview(const v1::StartCaptureRequest&) {
    return absl::UnimplementedError("it cannot preview a capture");
  }
  virtual absl::StatusOr<v1::Capture> Cancel(const std::string& id) = 0;
  // Leaves another user's capture alone, if the daemon knows the difference.
  virtual absl::StatusOr<v1::Capture> CancelOwn(const std::string& id) { return Cancel(id); }
  // Ends the recording as whole. An older daemon cancels it, which keeps the data too.
  virtual absl::StatusOr<v1::Capture> Finish(const std::string& id) { return CancelOwn(id); }
  virtual absl::StatusOr<v1::CaptureList> List() = 0;
  virtual absl::StatusOr<v1::Capture> Release(const v1::ReleaseRequest& request) = 0;
  virtual absl::StatusOr<v1::Capture> SetMonitor(const v1::MonitorOptions& options) = 0;
  virtual absl::StatusOr<v1::FileList> ListFiles(const std::string& id) = 0;
  // Status, with each process's step times.
  virtual absl::StatusOr<v1::HostStatus> StepTimes() = 0;
  virtual absl::StatusOr<v1::StackList> Stacks(const v1::Selector& selector) = 0;
  virtual absl::StatusOr<v1::RecordList> Records(const v1::GetRecordsRequest& request) = 0;
  virtual absl::StatusOr<v1::Rule> AddRule(const v1::Rule& rule) = 0;
  virtual absl::StatusOr<v1::Rule> CancelRule(const std::string& id) = 0;
  virtual absl::StatusOr<v1::RuleList> ListRules() = 0;
  // Stops at the first error that `sink` returns.
  virtual absl::Status ReadFile(const v1::ReadFileRequest& request, const ChunkSink& sink) = 0;
  // Whether it can arm ranks without letting them start.
  virtual bool CanHold() const = 0;
  // Returns once the capture has settled.
  virtual absl::Status Watch(const std::string& id, const Observer& observer) = 0;
};

using Connection = absl::StatusOr<std::unique_ptr<DaemonConnection>>;

// Speaks gRPC on a connected local socket.
std::unique_ptr<DaemonConnection> NewNpudConnection(UniqueFd socket);

}  // namespace npud
