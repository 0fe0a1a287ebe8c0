// Prepares a capture's output folder on another thread, so that no caller waits for a file system
// that hangs.
#pragma once

#include "shim/base/background.h"
#include "shim/base/step_counter.h"
#include "shim/native/output_folder.h"

namespace npud::shim {

class FolderCheck {
 public:
  // Below the time that the daemon waits for an answer.
  static constexpr std::chrono::milliseconds kPatience{1500};

  FolderCheck(std::string path, PathRules rules, std::vector<std::string> roots);

  // Waits no longer than `patience`.
  bool IsOver(std::chrono::milliseconds patience) const {
    return !result_.valid() || IsReady(result_, patience) || Clock::now() >= deadline_;
  }
  // Waits until it is over. Fails unless the folder is safe, and there is disk and memory to begin.
  // Call it once.
  Expected<OutputFolder> Take();

 private:
  std::string path_;
  Time deadline_;
  std::future<Expected<OutputFolder>> result_;
};

}  // namespace npud::shim
