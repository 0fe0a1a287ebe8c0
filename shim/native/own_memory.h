#pragma once

#include <fcntl.h>
#include <sys/syscall.h>

#include <cstdint>
#include <span>

#include "common/base/unique_fd.h"

namespace npud::shim {

// Reads this process's memory through a pipe, where a bad address is an error and not a crash.
// It takes at most one page.
inline bool ReadWords(uintptr_t address, std::span<uintptr_t> words) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) return false;
  const UniqueFd output(ends[0]);
  const UniqueFd input(ends[1]);
  const auto size = static_cast<ssize_t>(words.size_bytes());
  // The kernel reads it, so a sanitizer has nothing to check.
  return syscall(SYS_write, input.get(), address, size) == size &&
         read(output.get(), words.data(), words.size_bytes()) == size;
}

// 0 if it cannot be read.
inline uintptr_t ReadWord(uintptr_t address) {
  uintptr_t word = 0;
  return ReadWords(address, {&word, 1}) ? word : 0;
}

}  // namespace npud::shim
