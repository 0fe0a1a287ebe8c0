#include "daemon/system/worker_pool.h"

#include <spdlog/spdlog.h>

#include <deque>
#include <mutex>
#include <thread>

namespace npud {

struct WorkerPool::Queue {
  void Drain() {
    std::unique_lock lock(mutex);
    while (loop != nullptr && !waiting.empty()) {
      auto work = std::move(waiting.front());
      waiting.pop_front();
      lock.unlock();
      EventLoop::Task then = work();
      work = nullptr;
      lock.lock();
      if (then && loop != nullptr) loop->Post(std::move(then));
    }
    --threads;
  }

  std::mutex mutex;
  EventLoop* loop = nullptr;
  std::deque<std::function<EventLoop::Task()>> waiting;
  int threads = 0;
};

WorkerPool::WorkerPool(EventLoop& loop) : queue_(std::make_shared<Queue>()) {
  queue_->loop = &loop;
}

WorkerPool::~WorkerPool() {
  const std::lock_guard lock(queue_->mutex);
  queue_->loop = nullptr;
}

void WorkerPool::Run(std::function<EventLoop::Task()> work) {
  const std::lock_guard lock(queue_->mutex);
  queue_->waiting.push_back(std::move(work));
  if (queue_->threads == kMaxThreads) return;
  try {
    std::thread([queue = queue_] { queue->Drain(); }).detach();
    ++queue_->threads;
  } catch (const std::system_error& error) {
    spdlog::error("cannot start a worker thread: {}", error.what());
  }
}

}  // namespace npud
