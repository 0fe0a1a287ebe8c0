// A page of memory that a job writes at every step and npud reads when asked, so that steps cost
// no system call. The job can write anything there: readers treat the values as claims.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "common/base/unique_fd.h"

namespace npud::ipc {

// Fields are only ever appended. Where an older shim has none, the page holds zeros.
struct StatusPage {
  std::atomic<uint32_t> version{1};
  std::atomic<uint32_t> capabilities{0};
  std::atomic<int64_t> step{0};          // Finished steps.
  std::atomic<int64_t> last_step_ns{0};  // CLOCK_MONOTONIC; 0 before the first step.

  // How long the latest steps took. The newest is at (timed_steps - 1) % kTimedSteps.
  static constexpr uint64_t kTimedSteps = 512;
  std::atomic<uint64_t> timed_steps{0};
  std::atomic<uint32_t> step_us[kTimedSteps] = {};  // Without idle time.

  std::atomic<int64_t> idle_since_ns{0};  // 0 unless it waits for work.
  std::atomic<int64_t> idle_ns{0};        // The earlier waits since the last step.
  std::atomic<uint8_t> between_steps{0};  // Its steps begin on entry, and the next has not begun.
  // An engine's prefill, decode and attended tokens, each as a SizeCode. The step in progress has
  // the place after the newest's.
  std::atomic<uint8_t> step_sizes[kTimedSteps][3] = {};
};

// A logarithm, which is right to within 5%.
uint8_t SizeCode(uint64_t size);
double SizeOf(uint8_t code);

struct PageUnmapper {
  void operator()(const StatusPage* page) const;
};

struct OwnedPage {
  UniqueFd fd;
  std::unique_ptr<StatusPage, PageUnmapper> page;  // Null on failure.
};

using PageView = std::unique_ptr<const StatusPage, PageUnmapper>;

// The times of up to `most` steps, oldest first. `end` is a value just read from timed_steps.
std::vector<double> StepSecondsUpTo(const StatusPage& page, uint64_t end, uint64_t most);

// A page whose size is sealed.
OwnedPage CreateStatusPage();

// Returns null unless `fd` is memory that can neither fault nor block its reader.
PageView MapStatusPage(int fd);

}  // namespace npud::ipc
