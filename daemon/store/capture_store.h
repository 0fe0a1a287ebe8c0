#pragma once

#include "daemon/calls/core_client.h"
#include "daemon/store/saver.h"

namespace npud {

// Copies each change of a capture to the state file.
class CaptureStore : public CoreClient::Storage {
 public:
  // A disk that hangs holds a caller up for no longer than this.
  static constexpr std::chrono::milliseconds kSaveTimeout{500};

  CaptureStore(CoreClient& core, StateFile& file);
  ~CaptureStore() override { core_.SetStorage(nullptr); }

  // Before the loop runs. Gives the core the captures that the file holds.
  absl::Status Start();
  void OnChange(const std::string& id) override { saver_.NoteChange(id); }
  absl::Status AwaitSaved() override { return saver_.AwaitSaved(); }

  // Writes what is left. The loop has to be running.
  void Stop() { saver_.Stop(); }

 private:
  std::vector<StateFile::Change> Rows(const std::vector<std::string>& ids);

  CoreClient& core_;
  StateFile& file_;
  Saver saver_;
};

}  // namespace npud
