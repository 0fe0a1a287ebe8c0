// The process's one thread for outgoing connections, and the coroutines that run on it.
//
// State that only coroutines touch needs no lock. GCC 12 miscompiles `co_await` inside a larger
// expression or with a lambda among its operands, so each one is a statement of its own.
#pragma once

#include <absl/status/statusor.h>

#include <asio/awaitable.hpp>
#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <optional>

namespace npud::net {

using Deadline = std::chrono::steady_clock::time_point;
using Task = asio::awaitable<void>;
template <typename T>
using Async = asio::awaitable<absl::StatusOr<T>>;

// The error for a thread that could not be started. It names the limit.
absl::Status ThreadLimitError();
// An errno's text. For one of the system's limits, it also says how to raise that.
std::string DescribeErrno(int error);

// Nothing else here may be used until this has succeeded. Safe to repeat.
absl::Status StartIoThread();
asio::any_io_executor IoExecutor();

// Runs `work` on the I/O thread, and returns at once. Thread-safe. The future may be dropped.
std::future<void> Spawn(std::function<Task()> work);
// This and Await block until the work has ended, so they are not for the I/O thread itself.
inline void RunAndWait(std::function<Task()> work) { Spawn(std::move(work)).wait(); }

template <typename T>
T Await(asio::awaitable<T> call) {
  std::optional<T> result;
  RunAndWait([&]() -> Task {
    T value = co_await std::move(call);
    result.emplace(std::move(value));
  });
  return *std::move(result);
}

template <typename T>
Async<T> Ready(absl::StatusOr<T> result) {
  co_return result;
}

// Runs `work` for each index below `count`, for at most `width` of them at a time.
Task ForEach(size_t count, size_t width, const std::function<Task(size_t)>& work);
Task Sleep(std::chrono::milliseconds time);
// Waits for POLLIN or POLLOUT on `fd`. Returns false at the deadline.
asio::awaitable<bool> AsyncWaitFor(int fd, int events, Deadline deadline);

// A flag that any thread may set, and that one coroutine waits for. Copies share the flag.
class Event {
 public:
  Event();
  void Set() const;
  // Returns false at the deadline.
  asio::awaitable<bool> Wait(Deadline deadline = Deadline::max()) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// A few threads for work that would hold up the I/O thread. They start when they are first needed,
// and never end, so a pool must not be destroyed.
class ThreadPool {
 public:
  explicit ThreadPool(int max_threads);

  // Sets the event once `work` has run. If the pool can start no thread, it runs here and now.
  // I/O thread only.
  Event Run(std::function<void()> work);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace npud::net
