#include "ipc/sealed_memory.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

// glibc has these only from 2.27, and the wheel is built for older ones.
#ifndef F_ADD_SEALS
#define F_ADD_SEALS 1033
#define F_GET_SEALS 1034
#define F_SEAL_SEAL 1
#define F_SEAL_SHRINK 2
#define F_SEAL_GROW 4
#endif
#ifndef MFD_CLOEXEC
#define MFD_CLOEXEC 1
#define MFD_ALLOW_SEALING 2
#endif

namespace npud::ipc {

UniqueFd CreateSealedMemory(const char* name, size_t bytes) {
  UniqueFd fd(static_cast<int>(syscall(SYS_memfd_create, name, MFD_CLOEXEC | MFD_ALLOW_SEALING)));
  if (!fd || ftruncate(fd.get(), static_cast<off_t>(bytes)) != 0 ||
      fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return {};
  }
  return fd;
}

bool IsSealedMemory(int fd, size_t bytes) {
  const int seals = fcntl(fd, F_GET_SEALS);
  struct stat file {};
  struct statfs file_system {};
  return seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && fstat(fd, &file) == 0 &&
         file.st_size >= static_cast<off_t>(bytes) && fstatfs(fd, &file_system) == 0 &&
         file_system.f_type == TMPFS_MAGIC;
}

}  // namespace npud::ipc
