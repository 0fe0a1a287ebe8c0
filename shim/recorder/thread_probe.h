// What the kernel knows of one thread of this process.
#pragma once

#include <string>

#include "ipc/record.h"
#include "shim/base/guarded_fd.h"

namespace npud::shim {

// `line` is from /proc/PID/syscall. Gives kNative for a thread that runs, with the GIL or without.
// `gil` is the GIL's address, or 0.
ipc::Activity ActivityOf(const std::string& line, uintptr_t gil);

// It keeps its files open, since opening one costs more than a whole sample.
class ThreadProbe {
 public:
  void Attach(pid_t tid);
  // Safe in the child of a fork.
  void Close();
  pid_t tid() const { return tid_; }

  ipc::Activity ReadActivity(uintptr_t gil) const;
  // These two replace their own totals in `counters`, and leave those that cannot be read.
  void ReadTimes(ipc::Counters& counters) const;
  void ReadTheRest(ipc::Counters& counters, uint64_t& resident_bytes) const;

 private:
  pid_t tid_ = 0;
  GuardedFd syscall_;
  GuardedFd schedstat_;
  GuardedFd stat_;
  GuardedFd io_;
  GuardedFd cgroup_;  // Only under a CPU quota.
};

}  // namespace npud::shim
