#include "ipc/status_page.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include <algorithm>
#include <new>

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
namespace {

constexpr off_t kPageBytes = 4096;
static_assert(sizeof(StatusPage) <= kPageBytes);
static_assert(std::atomic<int64_t>::is_always_lock_free);

}  // namespace

void PageUnmapper::operator()(const StatusPage* page) const {
  munmap(const_cast<StatusPage*>(page), kPageBytes);
}

std::vector<double> StepSecondsUpTo(const StatusPage& page, uint64_t end, uint64_t most) {
  std::vector<double> seconds;
  for (uint64_t i = end - std::min({end, most, StatusPage::kTimedSteps}); i != end; ++i) {
    seconds.push_back(page.step_us[i % StatusPage::kTimedSteps] / 1e6);
  }
  return seconds;
}

OwnedPage CreateStatusPage() {
  UniqueFd fd(
      static_cast<int>(syscall(SYS_memfd_create, "npushim", MFD_CLOEXEC | MFD_ALLOW_SEALING)));
  if (!fd || ftruncate(fd.get(), kPageBytes) != 0 ||
      fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return {};
  }
  void* memory = mmap(nullptr, kPageBytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd.get(), 0);
  if (memory == MAP_FAILED) return {};
  OwnedPage owned{std::move(fd)};
  owned.page.reset(new (memory) StatusPage);
  return owned;
}

PageView MapStatusPage(int fd) {
  const int seals = fcntl(fd, F_GET_SEALS);
  struct stat file {};
  struct statfs file_system {};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(fd, &file) != 0 ||
      file.st_size < kPageBytes || fstatfs(fd, &file_system) != 0 ||
      file_system.f_type != TMPFS_MAGIC) {
    return nullptr;
  }
  void* memory = mmap(nullptr, kPageBytes, PROT_READ, MAP_SHARED, fd, 0);
  return PageView(memory == MAP_FAILED ? nullptr : static_cast<const StatusPage*>(memory));
}

}  // namespace npud::ipc
