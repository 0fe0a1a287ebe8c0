#include "shim/recorder/process_memory.h"

#include <sys/syscall.h>

#include <string>

#include "shim/base/proc_file.h"

namespace npud::shim {
namespace {

// A seccomp filter may kill the process for process_vm_readv, and cannot be asked whether it would.
// An emulator may lack the call.
bool NeedsFile() {
  return NumberAfter(ReadSmallFile("/proc/thread-self/status"), "\nSeccomp:", 1) != 0 ||
         syscall(SYS_process_vm_readv, getpid(), nullptr, 0, nullptr, 0, 0) != 0;
}

}  // namespace

ProcessMemory::ProcessMemory(pid_t pid) : pid_(pid), uses_file_(NeedsFile()) {
  if (!uses_file_) return;
  const std::string path = "/proc/" + (pid == getpid() ? "self" : std::to_string(pid)) + "/mem";
  file_.Reset(OpenToRead(path));
}

bool ProcessMemory::Read(uintptr_t address, void* into, size_t bytes) {
  const iovec place{reinterpret_cast<void*>(address), bytes};
  return ReadAll({&place, 1}, into) == 1;
}

size_t ProcessMemory::ReadAll(std::span<const iovec> places, void* into) {
  size_t count = 0;
  if (uses_file_) {
    const int file = file_.get();
    for (char* next = static_cast<char*>(into); count < places.size(); ++count) {
      const auto [address, bytes] = places[count];
      if (pread(file, next, bytes, reinterpret_cast<off_t>(address)) != ssize_t(bytes)) break;
      next += bytes;
    }
    return count;
  }
  iovec local{into, 0};
  for (const iovec& place : places) local.iov_len += place.iov_len;
  // Not libc's wrapper, which a sanitizer would check.
  int64_t left = syscall(SYS_process_vm_readv, pid_, &local, 1, places.data(), places.size(), 0);
  while (count < places.size() && (left -= static_cast<int64_t>(places[count].iov_len)) >= 0) {
    ++count;
  }
  return count;
}

}  // namespace npud::shim
