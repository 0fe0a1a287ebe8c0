// The whole cost of an idle step: a clock read, a few stores and two comparisons.
#pragma once

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <tuple>
#include <utility>

#include "shim/base/work_clock.h"

namespace npud::shim {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;

// What an engine's step works on.
enum BatchPart {
  kPrefillTokens,
  kDecodeTokens,
  kAttendedTokens,
  kPrefillRequests,
  kDecodeRequests
};
using Batch = std::array<uint64_t, 5>;

// Thread-safe, but for UsePage. What tells of work and of batches needs the GIL.
class StepCounter {
 public:
  static constexpr int64_t kNever = INT64_MAX;
  static constexpr int64_t kEveryStep = 0;

  // Counts a finished step. Returns whether a capture needs to hear of it.
  bool Advance() {
    const int64_t step = page_->step.fetch_add(1) + 1;
    NoteTime(NowNs());
    NoteThread();
    if (begin_on_entry_ && open_steps_ == 0) page_->between_steps = 1;
    return step >= trigger_.load() || step >= alarm_.load(std::memory_order_relaxed);
  }

  // Whether BeginWork and EndWork see all of the job's work, and whether they see its steps begin.
  void TrackWork(bool sees_work, bool begin_on_entry) {
    work_.Switch(sees_work, NowNs(), *page_);
    begin_on_entry_ = begin_on_entry;
    has_details_ = has_details_ || sees_work;
    page_->between_steps = begin_on_entry && open_steps_ == 0 ? 1 : 0;
  }
  // Each returns whether a capture needs to hear of it.
  bool BeginWork(bool is_step) {
    work_.Begin(NowNs(), *page_);
    if (is_step) {
      ++open_steps_;
      page_->between_steps = 0;
      NoteThread();
    }
    return step() >= trigger_.load();
  }
  bool EndWork() {
    work_.End(NowNs(), *page_);
    return step() >= trigger_.load();
  }
  // For a step that BeginWork has begun. Advance follows, unless it has failed.
  void LeaveStep(bool has_failed) {
    open_steps_ = std::max(open_steps_ - 1, 0);
    if (has_failed && begin_on_entry_ && open_steps_ == 0) page_->between_steps = 1;
  }
  // Of the step in progress.
  void SetBatch(const Batch& batch) {
    const uint64_t at = page_->timed_steps % ipc::StatusPage::kTimedSteps;
    for (size_t i = 0; i < batch.size(); ++i) {
      details_[at].batch[i] = batch[i];
      if (i <= kAttendedTokens) page_->step_sizes[at][i] = ipc::SizeCode(batch[i]);
    }
    has_batches_ = true;
  }

  // What the page does not say of a timed step, once its timed_steps has that step.
  int64_t idle_ns(uint64_t timed_step) const { return DetailsOf(timed_step).idle_ns; }
  Batch batch(uint64_t timed_step) const {
    Batch batch{};
    for (size_t i = 0; i < batch.size(); ++i) batch[i] = DetailsOf(timed_step).batch[i];
    return batch;
  }
  bool is_idle() const { return page_->idle_since_ns.load() != 0; }
  bool is_between_steps() const { return page_->between_steps.load() != 0; }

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
    const ipc::StatusPage& old = *std::exchange(page_, page != nullptr ? page : &private_page_);
    page_->idle_since_ns = old.idle_since_ns.load();
    page_->between_steps = old.between_steps.load();
    set_step(count);
  }

  void AfterForkInChild() {
    UsePage(nullptr);
    SetTrigger(kNever);
    stepping_tid_ = 0;
    steps_on_main_thread_ = false;
    pid_ = getpid();
    work_ = {};
    open_steps_ = 0;
    TrackWork(false, false);
  }

 private:
  struct Details {
    std::atomic<int64_t> idle_ns{0};
    std::atomic<uint64_t> batch[std::tuple_size_v<Batch>] = {};
  };

  const Details& DetailsOf(uint64_t timed_step) const {
    return details_[timed_step % ipc::StatusPage::kTimedSteps];
  }

  // Clock::now(), less a call into libstdc++.
  static int64_t NowNs() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1'000'000'000 + now.tv_nsec;
  }

  // Any other thread's handle may be given to a new one, so only the main thread's is remembered.
  void NoteThread() {
    constexpr auto kRelaxed = std::memory_order_relaxed;
    const pthread_t thread = pthread_self();
    if (steps_on_main_thread_ && thread == stepping_thread_.load(kRelaxed)) return;
    static thread_local pid_t own_tid = 0;
    static thread_local pid_t own_pid = 0;
    if (own_pid != pid_)
      std::tie(own_tid, own_pid) = std::pair(static_cast<pid_t>(syscall(SYS_gettid)), pid_);
    steps_on_main_thread_ = own_tid == pid_;
    stepping_thread_.store(thread, kRelaxed);
    stepping_tid_.store(own_tid, kRelaxed);
  }

  void NoteTime(int64_t now_ns) {
    constexpr auto kRelaxed = std::memory_order_relaxed;
    const int64_t last_ns = page_->last_step_ns.load(kRelaxed);
    page_->last_step_ns.store(now_ns, kRelaxed);
    const int64_t idle_ns = has_details_ ? WorkClock::TakeIdleNs(now_ns, *page_) : 0;
    if (last_ns == 0) return;
    const uint64_t timed = page_->timed_steps.load(kRelaxed);
    const uint64_t at = timed % ipc::StatusPage::kTimedSteps;
    const int64_t us = std::clamp<int64_t>((now_ns - last_ns - idle_ns) / 1000, 0, UINT32_MAX);
    page_->step_us[at].store(static_cast<uint32_t>(us), kRelaxed);
    if (has_details_) details_[at].idle_ns.store(idle_ns, kRelaxed);
    page_->timed_steps.store(timed + 1, std::memory_order_release);
    if (has_batches_) SetBatch({});
  }

  ipc::StatusPage private_page_;
  ipc::StatusPage* page_ = &private_page_;
  std::atomic<int64_t> trigger_{kNever};
  std::atomic<int64_t> alarm_{kNever};
  std::atomic<pthread_t> stepping_thread_{};
  std::atomic<pid_t> stepping_tid_{0};
  std::atomic<bool> steps_on_main_thread_ = false;
  pid_t pid_ = getpid();
  WorkClock work_;
  bool begin_on_entry_ = false;
  bool has_details_ = false;  // Most jobs have none, and do not pay for them.
  bool has_batches_ = false;
  int open_steps_ = 0;
  Details details_[ipc::StatusPage::kTimedSteps];
};

}  // namespace npud::shim
