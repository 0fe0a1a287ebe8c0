// Decides how much a capture may take, so that the job keeps what it needs.
#pragma once

#include <chrono>
#include <optional>

#include "common/base/expected.h"
#include "shim/native/resources.h"
#include "shim/native/stop_cost.h"

namespace npud::shim {

inline constexpr int64_t kMemoryToBeginBytes = 512 << 20;

// Each fails if a capture must not begin.
Expected<void> CheckDiskToBegin(int64_t free_bytes, const std::string& folder);
Expected<void> CheckMemoryToBegin(int64_t free_bytes);

// One resource, and all the captures that draw on it.
struct Demand {
  int64_t free_bytes = INT64_MAX;
  int64_t needed_bytes = 0;
  int64_t captures = 1;
};

// The budget of one capture. It has no clock, and reads nothing itself.
class Budget {
 public:
  struct Limits {
    int64_t storage_bytes = INT64_MAX;
    std::optional<double> pause_s;
  };
  struct Sample {
    StopCost cost;
    double paused_s = 0;  // By the profiler's start.
    std::vector<Demand> memory;
    std::optional<Demand> disk;  // Absent until the file system has answered.
  };
  static constexpr std::chrono::milliseconds kLongestRest{100};

  explicit Budget(Limits limits) : limits_(limits) {}

  // Fails if the recording has to end now. Else says how soon to check again, which is before the
  // fastest job could pass a limit.
  Expected<std::chrono::milliseconds> Check(const Sample& sample);

  // False if the recording could not end in time, and its traces would now fill the disk.
  bool fits_disk() const { return fits_disk_; }
  // False if free memory has shrunk so fast that a stop would now get the job killed.
  bool fits_memory() const { return fits_memory_; }
  // False if it has gone on for so long past its pause limit that a stop would be far over it.
  bool fits_pause() const { return fits_pause_; }

 private:
  Limits limits_;
  int64_t first_free_memory_ = -1;
  int64_t first_free_disk_ = -1;
  // A checkpoint needs its room only for a moment, and will need it again.
  int64_t least_free_disk_ = INT64_MAX;
  bool fits_disk_ = true;
  bool fits_memory_ = true;
  bool fits_pause_ = true;
};

}  // namespace npud::shim
