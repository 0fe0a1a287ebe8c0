#pragma once

#include <condition_variable>
#include <functional>
#include <optional>
#include <thread>

#include "daemon/store/state_file.h"

namespace npud {

// Keeps one table of the state file up to date, on a thread of its own, so that nothing else waits
// for the disk. What cannot be written is tried again. Thread-safe.
class Saver {
 public:
  static constexpr std::chrono::seconds kRetryPeriod{1};
  // With more unsaved rows, the oldest is given up.
  static constexpr size_t kMaxBacklog = 4096;

  // The rows with these ids as they are now. It runs on the saver's thread.
  using Source = std::function<std::vector<StateFile::Change>(const std::vector<std::string>&)>;

  // `what` names the rows in the log. A disk that hangs holds a caller up for at most `timeout`.
  Saver(StateFile& file, StateFile::Table table, const char* what,
        std::chrono::milliseconds timeout, Source source);

  // Writes what is left, however long that takes. So does the destructor.
  void Stop() { thread_ = {}; }

  void NoteChange(const std::string& id);
  // Returns once the changes so far are written, or with the reason why they are not.
  // DEADLINE_EXCEEDED means that the disk has not answered, and comes at once if it is known to
  // hang.
  absl::Status AwaitSaved();
  bool IsSaved(const std::string& id) const;
  size_t Backlog() const;

 private:
  void Run(const std::stop_token& stop);

  StateFile& file_;
  const StateFile::Table table_;
  const char* const what_;
  const std::chrono::milliseconds timeout_;
  const Source source_;
  mutable std::mutex mutex_;
  std::condition_variable_any wake_;
  // With the number of each one's latest change. In order, since the file keeps rows as first
  // written.
  std::vector<std::pair<std::string, uint64_t>> unsaved_;
  uint64_t changes_noted_ = 0;
  uint64_t changes_tried_ = 0;
  std::optional<std::chrono::steady_clock::time_point> writing_since_;
  absl::Status last_write_;
  std::jthread thread_;
};

}  // namespace npud
