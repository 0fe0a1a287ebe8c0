#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>

namespace npud {

// The daemon's one thread of control. Only Post and Stop may be called from other threads.
class EventLoop {
 public:
  using Task = std::function<void()>;
  // Ends a watch or a timer when it is destroyed, also from inside its own callback.
  using Handle = std::shared_ptr<void>;

  EventLoop();
  ~EventLoop();

  // A second after any event, it also gives freed memory back to the system.
  void Run();
  void Stop();
  void Post(Task task);

  // Runs `task` for as long as `fd` is readable. Destroy the handle before closing `fd`.
  [[nodiscard]] Handle WatchReadable(int fd, Task task);
  [[nodiscard]] Handle RunAt(std::chrono::steady_clock::time_point time, Task task);

  // Runs `task` after each round of events.
  void AfterEvents(Task task) { after_events_ = std::move(task); }

 private:
  struct Context;

  std::unique_ptr<Context> context_;
  Task after_events_ = [] {};
};

}  // namespace npud
