#pragma once

#include <condition_variable>
#include <thread>

#include "daemon/calls/core_client.h"
#include "daemon/store/state_file.h"

namespace npud {

// Copies each change of a capture to the state file, on a thread of its own.
class CaptureStore : public CoreClient::Storage {
 public:
  // A disk that hangs holds a caller up for no longer than this.
  static constexpr std::chrono::milliseconds kSaveTimeout{500};
  static constexpr std::chrono::seconds kRetryPeriod{1};

  CaptureStore(CoreClient& core, StateFile& file) : core_(core), file_(file) {}
  ~CaptureStore() override { core_.SetStorage(nullptr); }

  // Before the loop runs. Gives the core the captures that the file holds.
  absl::Status Start();
  void OnChange(const std::string& id) override;
  absl::Status AwaitSaved() override;

  // Writes what is left. The loop has to be running.
  void Stop();

 private:
  void Run(const std::stop_token& stop);
  absl::Status Save(const std::vector<std::string>& ids);

  CoreClient& core_;
  StateFile& file_;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::vector<std::string> changed_;  // In order, since the file keeps captures as first written.
  uint64_t changes_noted_ = 0;
  uint64_t changes_tried_ = 0;
  absl::Status last_write_;
  std::jthread thread_;
};

}  // namespace npud
