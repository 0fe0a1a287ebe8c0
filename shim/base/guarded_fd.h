#pragma once

#include <sys/stat.h>

#include "common/base/unique_fd.h"

namespace npud::shim {

// Owns a descriptor inside someone else's process. A job may close descriptors that it did not
// open, and their numbers then pass to its own files; so this one is used, and closed, only while
// it is still the file that it was.
class GuardedFd {
 public:
  GuardedFd() = default;
  GuardedFd(const GuardedFd&) = delete;
  GuardedFd& operator=(const GuardedFd&) = delete;
  ~GuardedFd() { Reset(); }

  // -1 if there is none, or if the job has closed it.
  int get() const {
    struct stat now {};
    const bool same = fd_ >= 0 && fstat(fd_, &now) == 0 && now.st_dev == identity_.st_dev &&
                      now.st_ino == identity_.st_ino;
    return same ? fd_ : -1;
  }

  // Safe in the child of a fork.
  void Reset(UniqueFd fd = {}) {
    if (get() >= 0) close(fd_);
    fd_ = fd.release();
    if (fd_ >= 0) fstat(fd_, &identity_);
  }

 private:
  int fd_ = -1;
  struct stat identity_ {};
};

}  // namespace npud::shim
