// A page of memory that a job writes at every step and npud reads when asked, so that steps cost
// no system call. The job can write anything there: readers treat the values as claims.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "common/base/unique_fd.h"

namespace npud::ipc {

// Fields are only ever appended. Every shim has those below; a further one needs a bit in
// `capabilities`.
struct StatusPage {
  std::atomic<uint32_t> version{1};
  std::atomic<uint32_t> capabilities{0};
  std::atomic<int64_t> step{0};          // Finished steps.
  std::atomic<int64_t> last_step_ns{0};  // CLOCK_MONOTONIC; 0 before the first step.

  // How long the latest steps took. The newest is at (timed_steps - 1) % kTimedSteps.
  static constexpr uint64_t kTimedSteps = 512;
  std::atomic<uint64_t> timed_steps{0};
  std::atomic<uint32_t> step_us[kTimedSteps] = {};
};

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
