#pragma once

#include <memory>

#include "daemon/system/event_loop.h"

namespace npud {

// Runs calls that may block, such as any on a job's files, away from the loop. Threads exist only
// while there is work, and one that never returns does not hold up the daemon's exit.
class WorkerPool {
 public:
  static constexpr int kMaxThreads = 8;

  explicit WorkerPool(EventLoop& loop);
  ~WorkerPool();

  // The task that `work` returns, if any, then runs on the loop. `work` may outlive the loop.
  void Run(std::function<EventLoop::Task()> work);

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;
};

}  // namespace npud
