// Tells a job's work from its waits for work, where the shim can see work begin and end.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ipc/status_page.h"

namespace npud::shim {

// It needs the GIL. Other threads read what it writes to the page.
class WorkClock {
 public:
  // While it is off, the job is never idle.
  void Switch(bool is_on, int64_t now_ns, ipc::StatusPage& page) {
    is_on_ = is_on;
    Update(now_ns, page);
  }
  void Begin(int64_t now_ns, ipc::StatusPage& page) {
    ++depth_;
    Update(now_ns, page);
  }
  void End(int64_t now_ns, ipc::StatusPage& page) {
    depth_ = std::max(depth_ - 1, 0);  // It may have begun before a fork.
    Update(now_ns, page);
  }

  // As a step ends: the idle time since the step before.
  static int64_t TakeIdleNs(int64_t now_ns, ipc::StatusPage& page) {
    const int64_t since_ns = page.idle_since_ns;
    if (since_ns != 0) page.idle_since_ns = now_ns;
    return page.idle_ns.exchange(0) + (since_ns != 0 ? now_ns - since_ns : 0);
  }

 private:
  void Update(int64_t now_ns, ipc::StatusPage& page) const {
    const int64_t since_ns = page.idle_since_ns;
    const bool is_idle = is_on_ && depth_ == 0;
    if (is_idle == (since_ns != 0)) return;
    // In this order, a reader may count a wait twice, but never takes it for work.
    if (!is_idle) page.idle_ns += now_ns - since_ns;
    page.idle_since_ns = is_idle ? now_ns : 0;
  }

  bool is_on_ = false;
  int depth_ = 0;
};

}  // namespace npud::shim
