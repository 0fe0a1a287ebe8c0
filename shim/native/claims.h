// Tells the captures on a host what each of them will need, so that they share one budget.
//
// A claim is a read lock on a range of a folder that all of them see. The start of the range names
// the resource, and its length is the amount. So it needs no daemon and no right to write, and the
// kernel drops it when its process dies.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "shim/base/guarded_fd.h"

namespace npud::shim {

// Its claims last as long as it does. A process has one at a time.
class Claims {
 public:
  struct Others {
    int64_t bytes = 0;
    int64_t count = 0;
  };

  // It skips a folder that it cannot open.
  explicit Claims(const std::vector<std::string>& folders);

  // Replaces this process's claim on the resource, and returns those of other processes.
  Others Claim(uint64_t resource, int64_t bytes);

 private:
  std::deque<GuardedFd> folders_;
  const int64_t slot_;
};

}  // namespace npud::shim
