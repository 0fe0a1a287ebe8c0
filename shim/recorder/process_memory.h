// Reads memory through the kernel, so that a stale pointer is an error and never a crash.
#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <span>
#include <vector>

#include "shim/base/guarded_fd.h"

namespace npud::shim {

// Of this process or a child of it. For one thread at a time.
class ProcessMemory {
 public:
  explicit ProcessMemory(pid_t pid);

  bool Read(uintptr_t address, void* into, size_t bytes);
  // 0 if it cannot be read.
  template <typename T = uintptr_t>
  T Read(uintptr_t address) {
    T value{};
    return Read(address, &value, sizeof value) ? value : T{};
  }
  // Reads `places` one after another into `into`, in one system call where it can. Returns how many
  // of the first ones it has read.
  size_t ReadAll(std::span<const iovec> places, void* into);
  // A forked child must not keep a way into its parent's memory.
  void AfterForkInChild() { file_.Reset(); }

 private:
  const pid_t pid_;
  const bool uses_file_;
  GuardedFd file_;
};

}  // namespace npud::shim
