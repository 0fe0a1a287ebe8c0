#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/base/unique_fd.h"
#include "common/net/async.h"
#include "npud/v1/npud.pb.h"

namespace npud {

// One daemon. All calls but the streams have a deadline, and their arguments have to outlive them.
// UNAVAILABLE means that the daemon was not reached or was lost; other errors are its answers.
class DaemonConnection {
 public:
  // Returns whether it wants more.
  using Observer = std::function<bool(v1::Capture)>;
  using ChunkSink = std::function<absl::Status(const v1::FileChunk&)>;

  virtual ~DaemonConnection() = default;
  virtual net::Async<v1::Version> Version() = 0;
  virtual net::Async<v1::HostStatus> Status() = 0;
  virtual net::Async<v1::Capture> Start(const v1::StartCaptureRequest& request) = 0;
  virtual net::Async<v1::Capture> Preview(const v1::StartCaptureRequest& request) = 0;
  virtual net::Async<v1::Capture> Cancel(const std::string& id) = 0;
  // Leaves another user's capture alone, if the daemon knows the difference.
  virtual net::Async<v1::Capture> CancelOwn(const std::string& id) { return Cancel(id); }
  // Ends the recording as whole. An older daemon cancels it, which keeps the data too.
  virtual net::Async<v1::Capture> Finish(const std::string& id) { return CancelOwn(id); }
  virtual net::Async<v1::CaptureList> List() = 0;
  virtual net::Async<v1::Capture> Release(const v1::ReleaseRequest& request) = 0;
  virtual net::Async<v1::Capture> SetMonitor(const v1::MonitorOptions& options) = 0;
  virtual net::Async<v1::FileList> ListFiles(const std::string& id) = 0;
  // Status, with each process's step times.
  virtual net::Async<v1::HostStatus> StepTimes() = 0;
  virtual net::Async<v1::StackList> Stacks(const v1::Selector& selector) = 0;
  virtual net::Async<v1::RecordList> Records(const v1::GetRecordsRequest& request) = 0;
  virtual net::Async<v1::Rule> AddRule(const v1::Rule& rule) = 0;
  virtual net::Async<v1::Rule> CancelRule(const std::string& id) = 0;
  virtual net::Async<v1::RuleList> ListRules() = 0;
  // Returns once the capture has settled, or the observer has had enough.
  virtual asio::awaitable<absl::Status> Watch(const std::string& id, const Observer& observer) = 0;
  // Blocks, since `sink` writes to a disk, so it is not for the I/O thread. Stops at the first
  // error that `sink` returns.
  virtual absl::Status ReadFile(const v1::ReadFileRequest& request, const ChunkSink& sink) = 0;
  // dynolog cannot arm ranks without letting them start, and keeps no socket open between calls.
  virtual bool IsDynolog() const = 0;
};

using Connection = absl::StatusOr<std::shared_ptr<DaemonConnection>>;

// Starts the threads that connections need, or names the limit that prevents it. Safe to repeat.
absl::Status StartRpcThreads(size_t host_count);

// Speaks gRPC on a connected local socket.
std::shared_ptr<DaemonConnection> NewNpudConnection(UniqueFd socket);

}  // namespace npud
