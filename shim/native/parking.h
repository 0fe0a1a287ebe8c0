// Stops threads that are inside PyTorch's native code when the job exits without waiting for them.
// The exit destroys the static objects that such code reads, which could crash the job.
#pragma once

namespace npud::shim {

// While it exists, ParkThreads may stop this thread for good. It does so only in the library that
// has `code`, so never while the thread holds a lock of malloc.
class Parkable {
 public:
  explicit Parkable(const void* code);
  ~Parkable();
  Parkable(const Parkable&) = delete;
  Parkable& operator=(const Parkable&) = delete;
};

// It gives up after a tenth of a second, as on a thread that waits for a file system.
void ParkThreads();

}  // namespace npud::shim
