// Reads how much memory, disk and processor time there is.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

namespace npud::shim {

struct Pool {
  uint64_t key = 0;                // The same in each process that draws on it.
  int64_t free_bytes = INT64_MAX;  // So it stays if the system does not tell.
};

// The machine's memory, and that of each control group that limits this process. Above `enough`, a
// figure may be too low: the exact one is slow for the kernel to give.
std::vector<Pool> ReadMemory(int64_t enough = INT64_MAX);
// The least of those.
int64_t FreeMemoryBytes(int64_t enough = INT64_MAX);
int64_t ResidentBytes();

struct Disk : Pool {
  bool is_remote = false;  // Other hosts may write to it too.
  bool is_memory = false;
};

// These two wait for the file system.
Disk ReadDisk(const std::string& path);
// The size of the files at or below `path`.
int64_t TreeBytes(const std::string& path);

struct ThreadTimes {
  int64_t running_ns = 0;
  int64_t queued_ns = 0;  // Ready to run, and waiting for a core.
};
ThreadTimes ReadThreadTimes(pid_t thread);

}  // namespace npud::shim
