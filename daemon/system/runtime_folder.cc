#include "daemon/system/runtime_folder.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <thread>

#include "ipc/local_socket.h"
#include "ipc/runtime_dir.h"

namespace npud {
namespace {

constexpr char kRemedy[] = "; set NPUD_RUNTIME_DIR to another folder";

absl::Status Failed(const std::string& action) {
  return absl::FailedPreconditionError("cannot " + action + ": " + std::strerror(errno) + kRemedy);
}

absl::Status Prepare(const ipc::RuntimeDir& dir) {
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(dir.path).parent_path(), ignored);
  const mode_t mode = dir.per_user ? 0700 : 0755;
  if (mkdir(dir.path.c_str(), mode) == 0) {
    chmod(dir.path.c_str(), mode);
  } else if (errno != EEXIST) {
    return Failed("make " + dir.path);
  }
  struct stat folder {};
  if (dir.per_user && (lstat(dir.path.c_str(), &folder) != 0 || !S_ISDIR(folder.st_mode) ||
                       folder.st_uid != geteuid())) {
    return absl::FailedPreconditionError(dir.path + " is not this user's own folder" + kRemedy);
  }
  return access(dir.path.c_str(), W_OK) == 0 ? absl::OkStatus() : Failed("write to " + dir.path);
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

absl::StatusOr<std::unique_ptr<RuntimeFolder>> RuntimeFolder::Claim() {
  absl::Status status;
  for (const ipc::RuntimeDir& dir : ipc::RuntimeDirs()) {
    status = Prepare(dir);
    if (!status.ok()) {
      // Jobs would go to the system's daemon, and never reach one in the fallback folder.
      const UniqueFd probe = ipc::NewSocket(SOCK_STREAM);
      if (ipc::Connect(probe.get(), dir.path + ipc::kControlSocket)) {
        return AlreadyRunning(dir.path, ipc::PeerCredentials(probe.get()).value_or(ucred{}).pid);
      }
      continue;
    }
    const std::string lock_path = dir.path + "/npud.lock";
    UniqueFd lock(open(lock_path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
    if (!lock) return Failed("open " + lock_path);
    struct flock whole_file = {.l_type = F_WRLCK};
    if (fcntl(lock.get(), F_SETLK, &whole_file) != 0) {
      if (errno != EAGAIN && errno != EACCES) return Failed("lock " + lock_path);
      fcntl(lock.get(), F_GETLK, &whole_file);
      return AlreadyRunning(dir.path, whole_file.l_pid);
    }
    MakeParserSlots(dir.path);
    return std::unique_ptr<RuntimeFolder>(new RuntimeFolder(dir.path, std::move(lock)));
  }
  return status;
}

RuntimeFolder::~RuntimeFolder() {
  for (const char* name : {ipc::kControlSocket, ipc::kJobsSocket}) unlink((path_ + name).c_str());
}

absl::StatusOr<UniqueFd> RuntimeFolder::Listen(int type, const char* name) const {
  UniqueFd socket = ipc::Listen(type, path_ + name);
  if (!socket) return Failed("listen on " + path_ + name);
  return socket;
}

}  // namespace npud
