#pragma once

#include <condition_variable>
#include <thread>

#include "daemon/core_client.h"
#include "daemon/state_file.h"

namespace npud {

// Copies each change of a capture to the state file, on a thread of its own.
class CaptureRecorder {
 public:
  // Before the loop runs. Gives the core the captures that the file holds.
  static absl::StatusOr<std::unique_ptr<CaptureRecorder>> Start(CoreClient& core, StateFile& file);

  CaptureRecorder(CoreClient& core, StateFile& file) : core_(core), file_(file) {}

  ~CaptureRecorder() { core_.ObserveChanges(nullptr); }

  // Writes what is left. The loop has to be running.
  void Stop();

 private:
  void Run(const std::stop_token& stop);

  CoreClient& core_;
  StateFile& file_;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::vector<std::string> changed_;  // In order, since the file keeps captures as first written.
  std::jthread thread_;
};

}  // namespace npud
