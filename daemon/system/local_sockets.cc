#include "daemon/system/local_sockets.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/inotify.h>

#include <cstring>

#include "common/api/status.h"

namespace npud {

void LocalSockets::Add(int type, const char* name, std::function<void(UniqueFd)> on_connection) {
  Socket& socket = sockets_.emplace_back();
  socket.type = type;
  socket.name = name;
  socket.on_connection = std::move(on_connection);
}

absl::Status LocalSockets::Open() {
  if (absl::Status status = folder_.Reclaim(); !status.ok()) return status;
  // The watch comes first, so that no removal falls between the check and it.
  if (!removals_) {
    removals_.reset(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
    if (removals_) watch_ = loop_.WatchReadable(removals_.get(), [this] { OnRemoval(); });
  }
  constexpr uint32_t kEvents = IN_ATTRIB | IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF;
  if (inotify_add_watch(removals_.get(), folder_.path().c_str(), kEvents) < 0) {
    RestoreAfter(kRetryPeriod);
  }
  for (Socket& socket : sockets_) {
    if (socket.file && socket.file->IsInPlace()) continue;
    const std::string path = folder_.path() + socket.name;
    auto listening = folder_.Listen(socket.type, socket.name);
    if (!listening.ok()) return listening.status();
    if (socket.file) spdlog::warn("{} had been removed, and npud has created it again", path);
    socket.file.emplace(path);
    socket.listener.emplace(loop_, *std::move(listening), socket.on_connection);
  }
  return SetJobsSwitch();
}

absl::Status LocalSockets::SetJobsSwitch() {
  if (jobs_switch_file_ && jobs_switch_file_->IsInPlace()) return absl::OkStatus();
  const std::string path = folder_.path() + ipc::kJobsSwitch;
  unlink(path.c_str());  // A daemon that was killed has left it.
  if (!enables_jobs_) return absl::OkStatus();
  jobs_switch_file_.reset();
  jobs_switch_.reset(open(path.c_str(), O_RDONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444));
  if (!jobs_switch_) {
    return absl::FailedPreconditionError("--enable-jobs: cannot make " + path + ": " +
                                         std::strerror(errno));
  }
  jobs_switch_file_.emplace(path);
  return absl::OkStatus();
}

void LocalSockets::OnRemoval() {
  char events[4096];
  if (read(removals_.get(), events, sizeof events) > 0 && !timer_) RestoreAfter(kRestoreDelay);
}

void LocalSockets::RestoreAfter(std::chrono::milliseconds delay) {
  timer_ = loop_.RunAt(std::chrono::steady_clock::now() + delay, [this] {
    timer_ = nullptr;
    const absl::Status status = Open();
    if (!status.ok()) RestoreAfter(kRetryPeriod);
    if (!status.ok() && status != last_restore_) {
      spdlog::error("new jobs and local callers cannot reach this npud, which keeps trying: {}",
                    ErrorText(status));
    }
    last_restore_ = status;
  });
}

}  // namespace npud
