#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <vector>

namespace npud {

// Runs `work` for each index below `count`, on up to `threads` threads. Until all is done, the
// calling thread runs `tick` five times a second. If no thread can be started, it does the work.
inline void ParallelFor(size_t count, size_t threads, const std::function<void(size_t)>& work,
                        const std::function<void()>& tick) {
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> workers;
  while (workers.size() < std::min(count, threads)) {
    workers.push_back(std::async(std::launch::async | std::launch::deferred, [&] {
      for (size_t index = next++; index < count; index = next++) work(index);
    }));
  }
  for (const auto& worker : workers) {
    while (worker.wait_for(std::chrono::milliseconds(200)) == std::future_status::timeout) tick();
    worker.wait();
  }
}

}  // namespace npud
