#include "daemon/system/runtime_folder.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <thread>

#include "daemon/system/own_file.h"
#include "ipc/local_socket.h"
#include "ipc/runtime_dir.h"

namespace npud {
namespace {

constexpr char kRemedy[] = "; set NPUD_RUNTIME_DIR to another folder";

absl::Status Failed(const std::string& action) {
  return absl::FailedPreconditionError("cannot " + action + ": " + std::strerror(errno) + kRemedy);
}

absl::Status AlreadyRunning(const std::string& path, pid_t pid) {
  return absl::AlreadyExistsError("another npud (pid " + std::to_string(pid) +
                                  ") is already running on " + path + "; use it, stop it, or" +
                                  (kRemedy + 1));
}

// Parsers take a lock on one of these files, so that only a few run on the host at a time.
void MakeParserSlots(const std::string& path) {
  const unsigned slots = std::clamp(std::thread::hardware_concurrency() / 8, 2U, 8U);
  for (unsigned slot = 0; slot < slots; ++slot) {
    const std::string name = path + "/parser-slot-" + std::to_string(slot);
    const UniqueFd file(open(name.c_str(), O_RDONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444));
    if (file) fchmod(file.get(), 0444);
  }
}

}  // namespace

absl::StatusOr<RuntimeFolder> RuntimeFolder::Claim() {
  absl::Status status;
  for (const ipc::RuntimeDir& dir : ipc::RuntimeDirs()) {
    RuntimeFolder folder(dir);
    if (status = folder.Prepare(); status.ok()) {
      if (status = folder.Lock(); !status.ok()) return status;
      return folder;
    }
    // Jobs would go to the system's daemon, and never reach one in the fallback folder.
    const UniqueFd probe = ipc::NewSocket(SOCK_STREAM);
    if (ipc::Connect(probe.get(), dir.path + ipc::kControlSocket)) {
      return AlreadyRunning(dir.path, ipc::PeerCredentials(probe.get()).value_or(ucred{}).pid);
    }
  }
  return status;
}

absl::Status RuntimeFolder::Reclaim() {
  absl::Status status = Prepare();
  if (status.ok()) status = Lock();
  if (!status.ok()) return status;
  MakeParserSlots(path());
  if (struct stat folder{}; stat(path().c_str(), &folder) == 0) {
    mode_ = folder.st_mode & ALLPERMS;
    group_ = folder.st_gid;
  }
  return status;
}

absl::Status RuntimeFolder::Prepare() const {
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(path()).parent_path(), ignored);
  if (mkdir(path().c_str(), 0700) == 0) {
    struct stat made {};
    // systemd's filter forbids chown, and the rights of one group must not pass to another.
    const bool has_group = (stat(path().c_str(), &made) == 0 && made.st_gid == group_) ||
                           group_ == kAnyGroup || chown(path().c_str(), geteuid(), group_) == 0;
    chmod(path().c_str(), has_group ? mode_ : (mode_ & ~S_IRWXG) | (mode_ & S_IRWXO) << 3);
  } else if (errno != EEXIST) {
    return Failed("make " + path());
  }
  struct stat folder {};
  if (dir_.per_user && (lstat(path().c_str(), &folder) != 0 || !S_ISDIR(folder.st_mode) ||
                        folder.st_uid != geteuid())) {
    return absl::FailedPreconditionError(path() + " is not a folder that this user owns" + kRemedy);
  }
  return access(path().c_str(), W_OK) == 0 ? absl::OkStatus() : Failed("write to " + path());
}

absl::Status RuntimeFolder::Lock() {
  const std::string lock_path = path() + "/npud.lock";
  // Opening the same file again would drop the lock, once either descriptor is closed.
  if (struct stat held{}; fstat(lock_.get(), &held) == 0 && OwnFile::IsAt(lock_path, held)) {
    return absl::OkStatus();
  }
  UniqueFd lock(open(lock_path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (!lock) return Failed("open " + lock_path);
  struct flock whole_file = {.l_type = F_WRLCK};
  if (fcntl(lock.get(), F_SETLK, &whole_file) != 0) {
    if (errno != EAGAIN && errno != EACCES) return Failed("lock " + lock_path);
    fcntl(lock.get(), F_GETLK, &whole_file);
    return AlreadyRunning(path(), whole_file.l_pid);
  }
  lock_ = std::move(lock);
  return absl::OkStatus();
}

absl::StatusOr<UniqueFd> RuntimeFolder::Listen(int type, const char* name) const {
  UniqueFd socket = ipc::Listen(type, path() + name);
  if (!socket) return Failed("listen on " + path() + name);
  return socket;
}

}  // namespace npud
