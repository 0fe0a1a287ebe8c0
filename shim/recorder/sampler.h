// The recorder's thread: it samples stacks and counters, and assigns them to steps.
//
// It never takes the GIL, a lock of the job's, or a signal, and it reads the interpreter only
// through the kernel. So it may run at any moment, even while Python shuts down.
#pragma once

#include <random>

#include "shim/base/step_counter.h"
#include "shim/recorder/history.h"
#include "shim/recorder/thread_probe.h"
#include "shim/recorder/workers.h"

namespace npud::shim {

// Kept by a callback of the garbage collector.
struct GcClock {
  std::atomic<int64_t> running_since_ns{0};  // 0 between collections.
  std::atomic<int64_t> total_ns{0};
  std::atomic<uint64_t> count{0};
};

class Sampler {
 public:
  // It samples as often as this share of one core allows, within the two periods.
  static constexpr double kCoreShare = 0.0018;
  static constexpr std::chrono::milliseconds kShortestPeriod{10};
  static constexpr std::chrono::milliseconds kLongestPeriod{250};

  // Without a layout it keeps the counters, and the record says why. Throws std::system_error if
  // it cannot get its memory. The arguments outlive it.
  Sampler(const StepCounter& steps, const GcClock& gc, const Expected<FrameLayout>& layout);
  ~Sampler();

  // Samples until Stop. A stress test does so without pauses.
  void Run(bool pauses);
  // After that has thrown, so that the silence is not taken for a stopped process.
  void NoteFailure(std::string_view reason);

  // The rest is thread-safe.
  void Stop() { is_stopped_ = true; }
  int fd() const { return fd_.get(); }
  // Steps during a capture, and the moment after it, are marked as such.
  void SetCapturing(bool is_capturing);
  // `error` is as in ipc::Record::Exit.
  void NoteError(std::string_view error);
  void NoteExit() { record_->exit.has_begun = 1; }
  // The sampler is dead there, and must be leaked.
  void AfterForkInChild();

 private:
  void Tick();
  void Pace();
  void FollowSteppingThread();
  ipc::Counters ReadGrowth(int64_t now_ns);
  void AdvanceSteps(int64_t now_ns, ipc::Counters growth);
  ipc::Activity ReadActivity();
  void NoteDetails(uint64_t timed_step);
  void SampleStacks(ipc::Source source, ipc::Activity activity, std::span<const Frame> frames,
                    uint64_t us);
  bool SampleWorker(int64_t now_ns, uint64_t us);
  void SampleOtherThread(uint64_t us);

  const StepCounter& steps_;
  const ipc::StatusPage& page_;
  const GcClock& gc_;
  const std::optional<FrameLayout> layout_;
  GuardedFd fd_;
  ipc::Record* const record_;
  History history_;
  std::atomic<bool> is_stopped_ = false;
  std::atomic<int64_t> captured_until_ns_ = 0;

  std::minstd_rand random_;
  std::chrono::nanoseconds period_{20'000'000};
  uint64_t ticks_ = 0;
  int64_t own_cpu_ns_ = 0;  // These two are as of the last Pace.
  int64_t own_queued_ns_ = 0;
  int64_t overslept_ns_ = 0;

  ThreadProbe probe_;
  ipc::Counters totals_{};
  int64_t all_counters_due_ns_ = 0;
  int64_t accounted_ns_ = 0;   // The history has the time up to here.
  int64_t step_start_ns_ = 0;  // 0 before the first step has ended.
  uint64_t timed_steps_ = 0;
  int64_t step_ = 0;
  bool numbering_differed_ = false;

  std::optional<FrameReader> reader_;
  uintptr_t stepping_state_ = 0;
  std::vector<FrameReader::Thread> threads_;
  size_t next_thread_ = 0;
  uint64_t other_threads_due_us_ = 0;
  std::vector<pid_t> children_;
  int64_t children_due_ns_ = 0;
  std::unique_ptr<ChildReader> worker_;
  size_t worker_samples_ = 0;
};

}  // namespace npud::shim
