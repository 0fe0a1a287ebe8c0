#pragma once

#include <list>
#include <optional>

#include "daemon/system/listener.h"
#include "daemon/system/own_file.h"
#include "daemon/system/runtime_folder.h"

namespace npud {

// Keeps the daemon's sockets in its runtime folder, and puts them back if a cleaner removes them.
// While another daemon has the folder, it leaves that one's sockets alone. Loop thread only.
class LocalSockets {
 public:
  // Lets "rm -r" finish, which fails if the folder fills again.
  static constexpr std::chrono::milliseconds kRestoreDelay{200};
  // While the sockets cannot be put back, or the folder cannot be watched.
  static constexpr std::chrono::seconds kRetryPeriod{1};

  LocalSockets(EventLoop& loop, RuntimeFolder& folder) : loop_(loop), folder_(folder) {}

  // `name` is one of the socket names in ipc/runtime_dir.h.
  void Add(int type, const char* name, std::function<void(UniqueFd)> on_connection);
  // Also keeps the file there that switches the shim on in every new job.
  void EnableJobs() { enables_jobs_ = true; }
  absl::Status Open();

 private:
  struct Socket {
    int type = 0;
    const char* name = nullptr;
    std::function<void(UniqueFd)> on_connection;
    std::optional<Listener> listener;
    std::optional<OwnFile> file;
  };

  absl::Status SetJobsSwitch();
  void OnRemoval();
  void RestoreAfter(std::chrono::milliseconds delay);

  EventLoop& loop_;
  RuntimeFolder& folder_;
  std::list<Socket> sockets_;
  bool enables_jobs_ = false;
  UniqueFd jobs_switch_;  // Open, so that no other file gets its inode.
  std::optional<OwnFile> jobs_switch_file_;
  absl::Status last_restore_;
  UniqueFd removals_;  // inotify's.
  EventLoop::Handle watch_;
  EventLoop::Handle timer_;
};

}  // namespace npud
