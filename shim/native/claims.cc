#include "shim/native/claims.h"

#include <fcntl.h>

#include <algorithm>
#include <chrono>

namespace npud::shim {
namespace {

// An offset is a resource, a slot and an amount in megabytes, from its high bits to its low ones.
constexpr int kResourceBits = 16;
constexpr int kSlotBits = 22;
constexpr int kAmountBits = 24;
constexpr int kMegabyteBits = 20;
constexpr int64_t kMaxClaims = 4096;

int64_t Hash(uint64_t value, int bits) {
  return static_cast<int64_t>(value * 0x9e3779b97f4a7c15 >> (64 - bits));
}

struct Range {
  int64_t begin = 0;
  int64_t end = 0;
};

struct flock LockOf(int16_t type, Range range) {
  return {.l_type = type, .l_start = range.begin, .l_len = range.end - range.begin};
}

void SetLock(int fd, int16_t type, Range range) {
  struct flock lock = LockOf(type, range);
  if (range.end > range.begin) fcntl(fd, F_SETLK, &lock);
}

// The kernel names one lock of another process at a time, so the ranges beside it are asked next.
Claims::Others Sum(int fd, Range whole) {
  Claims::Others others;
  for (std::vector<Range> pending{whole}; !pending.empty() && others.count < kMaxClaims;) {
    const Range range = pending.back();
    pending.pop_back();
    struct flock lock = LockOf(F_WRLCK, range);
    if (range.end <= range.begin || fcntl(fd, F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK ||
        lock.l_len <= 0 || lock.l_len >> kAmountBits != 0) {
      continue;
    }
    others.bytes += lock.l_len << kMegabyteBits;
    ++others.count;
    pending.push_back({range.begin, lock.l_start});
    pending.push_back({lock.l_start + lock.l_len, range.end});
  }
  return others;
}

}  // namespace

// Pids repeat between containers.
Claims::Claims(const std::vector<std::string>& folders)
    : slot_(
          Hash(std::chrono::steady_clock::now().time_since_epoch().count() + getpid(), kSlotBits)) {
  for (const std::string& folder : folders) {
    folders_.emplace_back().Reset(UniqueFd(open(folder.c_str(), O_RDONLY | O_CLOEXEC)));
  }
}

Claims::Others Claims::Claim(uint64_t resource, int64_t bytes) {
  constexpr int64_t kSlotSize = int64_t{1} << kAmountBits;
  const int64_t first = Hash(resource, kResourceBits) << (kSlotBits + kAmountBits);
  const int64_t own = first + slot_ * kSlotSize;
  const int64_t end = own + std::clamp<int64_t>(bytes >> kMegabyteBits, 0, kSlotSize - 1);
  Others most;
  for (const GuardedFd& folder : folders_) {
    const int fd = folder.get();
    SetLock(fd, F_RDLCK, {own, end});
    SetLock(fd, F_UNLCK, {end, own + kSlotSize});
    const Others others = Sum(fd, {first, first + (kSlotSize << kSlotBits)});
    if (others.bytes > most.bytes) most = others;
  }
  return most;
}

}  // namespace npud::shim
