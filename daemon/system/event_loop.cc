#include "daemon/system/event_loop.h"

#include <malloc.h>

#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/steady_timer.hpp>
#include <utility>

namespace npud {
namespace {

constexpr std::chrono::seconds kTrimDelay{1};

struct Watch {
  Watch(asio::io_context& io, int fd, EventLoop::Task task)
      : descriptor(io, fd), task(std::move(task)) {}
  ~Watch() { descriptor.release(); }

  asio::posix::stream_descriptor descriptor;
  EventLoop::Task task;
};

struct Timer {
  asio::steady_timer timer;
  EventLoop::Task task;
};

void AwaitReadable(const std::shared_ptr<Watch>& watch) {
  watch->descriptor.async_wait(asio::posix::stream_descriptor::wait_read,
                               [weak = std::weak_ptr(watch)](const asio::error_code& error) {
                                 if (error || weak.expired()) return;
                                 // A copy, since the task may destroy its own watch.
                                 const EventLoop::Task task = weak.lock()->task;
                                 task();
                                 if (const auto alive = weak.lock()) AwaitReadable(alive);
                               });
}

}  // namespace

struct EventLoop::Context {
  asio::io_context io;
};

EventLoop::EventLoop() : context_(std::make_unique<Context>()) {}
EventLoop::~EventLoop() = default;

void EventLoop::Run() {
  const auto keep_running = asio::make_work_guard(context_->io);
  // A burst of callers leaves holes in the heap, which glibc would keep for good.
  Handle trim;
  bool has_trimmed = false;
  while (context_->io.run_one() > 0) {
    after_events_();
    if (std::exchange(has_trimmed, false)) {
      trim = nullptr;
    } else if (trim == nullptr) {
      trim = RunAt(std::chrono::steady_clock::now() + kTrimDelay, [&] {
        malloc_trim(0);
        has_trimmed = true;
      });
    }
  }
}

void EventLoop::Stop() { context_->io.stop(); }

void EventLoop::Post(Task task) { asio::post(context_->io, std::move(task)); }

EventLoop::Handle EventLoop::WatchReadable(int fd, Task task) {
  auto watch = std::make_shared<Watch>(context_->io, fd, std::move(task));
  AwaitReadable(watch);
  return watch;
}

EventLoop::Handle EventLoop::RunAt(std::chrono::steady_clock::time_point time, Task task) {
  auto timer =
      std::make_shared<Timer>(Timer{asio::steady_timer(context_->io, time), std::move(task)});
  timer->timer.async_wait([weak = std::weak_ptr(timer)](const asio::error_code& error) {
    if (const auto alive = weak.lock(); alive && !error) alive->task();
  });
  return timer;
}

}  // namespace npud
