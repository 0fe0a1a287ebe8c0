// Reads the stacks of this process's Python children, such as a data loader's workers. They need
// no shim: they run the same interpreter, so its layout is known.
#pragma once

#include "shim/recorder/frame_reader.h"

namespace npud::shim {

// Children and grandchildren, since a fork server may stand between. At most a few dozen.
std::vector<pid_t> ListChildren();

class ChildReader {
 public:
  ChildReader(const FrameLayout& layout, pid_t pid);

  pid_t pid() const { return pid_; }
  // Of its main thread. Empty if it runs another program, or may not be read.
  std::span<const Frame> Read();
  void AfterForkInChild() {
    if (reader_) reader_->AfterForkInChild();
  }

 private:
  pid_t pid_;
  std::optional<FrameReader> reader_;
  uintptr_t main_thread_ = 0;
};

// Whether the stack is that of one of multiprocessing's own servers, which does no work for the
// job.
bool IsHousekeeper(std::span<const Frame> frames);

}  // namespace npud::shim
