#include "common/net/async.h"

#include <poll.h>

#include <asio/co_spawn.hpp>
#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/redirect_error.hpp>
#include <asio/steady_timer.hpp>
#include <asio/use_awaitable.hpp>
#include <cstring>
#include <mutex>
#include <thread>

namespace npud::net {
namespace {

// Never destroyed, since its thread runs until the process exits.
asio::io_context& Io() {
  static auto* const io = new asio::io_context(1);
  return *io;
}

// Returns false if there is no thread to be had.
bool RunForEver(asio::io_context& io) {
  try {
    std::thread([&io] {
      const auto guard = asio::make_work_guard(io);
      io.run();
    }).detach();
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

}  // namespace

absl::Status ThreadLimitError() {
  return absl::ResourceExhaustedError(
      "cannot start a thread; raise 'ulimit -u', or the limit on tasks of the container or the "
      "systemd unit");
}

std::string DescribeErrno(int error) {
  return std::strerror(error) + std::string(error == EMFILE   ? "; raise 'ulimit -n'"
                                            : error == ENFILE ? "; raise the sysctl fs.file-max"
                                                              : "");
}

absl::Status StartIoThread() {
  static std::mutex mutex;
  static bool is_running = false;
  const std::lock_guard lock(mutex);
  if (is_running) return absl::OkStatus();
  try {
    const asio::steady_timer timer(Io());  // The first one opens the context's descriptors.
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(DescribeErrno(error.code().value()));
  }
  is_running = RunForEver(Io());
  return is_running ? absl::OkStatus() : ThreadLimitError();
}

asio::any_io_executor IoExecutor() { return Io().get_executor(); }

std::future<void> Spawn(std::function<Task()> work) {
  const auto ended = std::make_shared<std::promise<void>>();
  std::future<void> future = ended->get_future();
  asio::co_spawn(IoExecutor(), std::move(work), [ended](const std::exception_ptr& error) {
    if (error) std::rethrow_exception(error);
    ended->set_value();
  });
  return future;
}

Task ForEach(size_t count, size_t width, const std::function<Task(size_t)>& work) {
  size_t next = 0;
  size_t workers = std::min(count, width);
  if (workers == 0) co_return;
  const Event ended;
  for (size_t left = workers; left > 0; --left) {
    Spawn([&]() -> Task {
      while (next < count) co_await work(next++);
      if (--workers == 0) ended.Set();
    });
  }
  co_await ended.Wait();
}

Task Sleep(std::chrono::milliseconds time) {
  const Event never;
  co_await never.Wait(std::chrono::steady_clock::now() + time);
}

asio::awaitable<bool> AsyncWaitFor(int fd, int events, Deadline deadline) {
  asio::posix::stream_descriptor descriptor(Io(), fd);
  const Event ready;
  descriptor.async_wait(events == POLLIN ? descriptor.wait_read : descriptor.wait_write,
                        [ready](const asio::error_code&) { ready.Set(); });
  const bool is_ready = co_await ready.Wait(deadline);
  descriptor.release();  // The caller owns it.
  if (is_ready) co_return true;
  // A peer that has answered is not late, even if this thread was.
  pollfd watched{fd, static_cast<int16_t>(events), 0};
  co_return poll(&watched, 1, 0) > 0;
}

struct Event::State {
  asio::steady_timer timer{Io()};
  bool is_set = false;
};

Event::Event() : state_(std::make_shared<State>()) {}

void Event::Set() const {
  asio::post(Io(), [state = state_] {
    state->is_set = true;
    state->timer.cancel();
  });
}

asio::awaitable<bool> Event::Wait(Deadline deadline) const {
  if (!state_->is_set) {
    asio::error_code cancelled;
    auto token = asio::redirect_error(asio::use_awaitable, cancelled);
    state_->timer.expires_at(deadline);
    co_await state_->timer.async_wait(token);
  }
  co_return state_->is_set;
}

struct ThreadPool::State {
  asio::io_context queue;
  int max_threads = 0;
  int threads = 0;
  std::atomic<int> unfinished = 0;
};

ThreadPool::ThreadPool(int max_threads) : state_(std::make_shared<State>()) {
  state_->max_threads = max_threads;
}

Event ThreadPool::Run(std::function<void()> work) {
  State& pool = *state_;
  if (++pool.unfinished > pool.threads && pool.threads < pool.max_threads) {
    if (RunForEver(pool.queue)) {
      ++pool.threads;
    } else {
      pool.max_threads = pool.threads;
    }
  }
  Event done;
  auto task = [&pool, work = std::move(work), done] {
    work();
    --pool.unfinished;
    done.Set();
  };
  pool.threads > 0 ? asio::post(pool.queue, std::move(task)) : task();
  return done;
}

}  // namespace npud::net
