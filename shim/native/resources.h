// Keeps a capture from using up the disk or the memory that the job needs.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "common/base/expected.h"

namespace npud::shim {

// Each returns INT64_MAX if it cannot tell.
int64_t FreeDiskBytes(const std::string& path);
// The less of what the machine and the process's control groups have left. Above `enough`, it
// may be too low: the exact figure is slow for the kernel to give.
int64_t FreeMemoryBytes(int64_t enough = INT64_MAX);

int64_t ResidentBytes();
// The size of the files at or below `path`.
int64_t TreeBytes(const std::string& path);

inline constexpr int64_t kMemoryToBeginBytes = 512 << 20;

// Fails if a capture must not begin.
Expected<void> CheckRoom(int64_t free_disk_bytes, int64_t free_memory_bytes,
                         const std::string& folder);

struct Usage {
  int64_t free_disk_bytes = 0;
  int64_t free_memory_bytes = 0;
  int64_t resident_bytes = 0;
  int64_t written_bytes = 0;
};

// Judges one capture from samples taken while it records.
class ResourceGuard {
 public:
  // A profiler that does not write as it goes holds its trace in memory until it stops.
  ResourceGuard(bool writes_as_it_goes, int64_t storage_limit_bytes, int64_t resident_bytes)
      : writes_as_it_goes_(writes_as_it_goes),
        storage_limit_bytes_(storage_limit_bytes),
        baseline_bytes_(resident_bytes) {}

  // Fails if the capture has to end now.
  Expected<void> Check(const Usage& usage);

 private:
  bool writes_as_it_goes_;
  int64_t storage_limit_bytes_;
  int64_t baseline_bytes_;
  std::array<int64_t, 2> recent_growth_{};
};

}  // namespace npud::shim
