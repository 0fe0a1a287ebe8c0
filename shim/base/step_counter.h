// The whole cost of an idle step: a clock read, a few stores and two comparisons.
#pragma once

#include <pthread.h>
#include <sys/syscall.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>

#include "ipc/status_page.h"

namespace npud::shim {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;

// Thread-safe, but for UsePage.
class StepCounter {
 public:
  static constexpr int64_t kNever = INT64_MAX;
  static constexpr int64_t kEveryStep = 0;

  // Counts a finished step. Returns whether a capture needs to hear of it.
  bool Advance() {
    const int64_t step = page_->step.fetch_add(1) + 1;
    NoteTime(Clock::now().time_since_epoch().count());
    stepping_thread_.store(pthread_self(), std::memory_order_relaxed);
    if (own_tid_ == 0) own_tid_ = static_cast<pid_t>(syscall(SYS_gettid));
    stepping_tid_.store(own_tid_, std::memory_order_relaxed);
    return step >= trigger_.load() || step >= alarm_.load(std::memory_order_relaxed);
  }

  // After this, either step() shows that `step` was reached, or Advance will announce it.
  void SetTrigger(int64_t step) { trigger_.store(step); }

  // A second trigger, for the job's own schedule.
  void SetAlarm(int64_t step) { alarm_.store(step); }

  int64_t step() const { return page_->step.load(); }
  void set_step(int64_t step) { page_->step.store(step); }
  bool has_stepped() const { return page_->last_step_ns.load() != 0; }
  Time last_step() const { return Time(Clock::duration(page_->last_step_ns.load())); }
  pthread_t stepping_thread() const { return stepping_thread_.load(); }
  // The kernel's id of it; 0 before the first step.
  pid_t stepping_tid() const { return stepping_tid_.load(); }
  const ipc::StatusPage& page() const { return *page_; }
  bool SteppedLastOn(pthread_t thread) const {
    return pthread_equal(stepping_thread_.load(), thread) != 0;
  }

  // Goes on counting in `page`, or in private memory if it is null.
  void UsePage(ipc::StatusPage* page) {
    const int64_t count = step();
    page_ = page != nullptr ? page : &private_page_;
    set_step(count);
  }

  void AfterForkInChild() {
    UsePage(nullptr);
    SetTrigger(kNever);
    stepping_tid_ = own_tid_ = 0;
  }

 private:
  void NoteTime(int64_t now_ns) {
    constexpr auto kRelaxed = std::memory_order_relaxed;
    const int64_t last_ns = page_->last_step_ns.load(kRelaxed);
    page_->last_step_ns.store(now_ns, kRelaxed);
    if (last_ns == 0) return;
    const uint64_t timed = page_->timed_steps.load(kRelaxed);
    const auto us = static_cast<uint32_t>(std::min<int64_t>((now_ns - last_ns) / 1000, UINT32_MAX));
    page_->step_us[timed % ipc::StatusPage::kTimedSteps].store(us, kRelaxed);
    page_->timed_steps.store(timed + 1, std::memory_order_release);
  }

  ipc::StatusPage private_page_;
  ipc::StatusPage* page_ = &private_page_;
  std::atomic<int64_t> trigger_{kNever};
  std::atomic<int64_t> alarm_{kNever};
  std::atomic<pthread_t> stepping_thread_{};
  std::atomic<pid_t> stepping_tid_{0};
  static inline thread_local pid_t own_tid_ = 0;
};

}  // namespace npud::shim
