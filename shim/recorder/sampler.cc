#include "shim/recorder/sampler.h"

#include <sys/mman.h>

#include <system_error>
#include <thread>

#include "ipc/sealed_memory.h"
#include "shim/base/proc_file.h"

namespace npud::shim {
namespace {

using ipc::Activity;
using ipc::Source;

constexpr int64_t kSecondNs = 1'000'000'000;
constexpr uint64_t kTicksPerPace = 32;
constexpr int64_t kAllCountersPeriodNs = kSecondNs / 5;
constexpr int64_t kChildrenPeriodNs = 5 * kSecondNs;
constexpr uint64_t kOtherThreadPeriodUs = 1'000'000;
constexpr size_t kSamplesPerWorker = 64;
// A sleep that ends this much too late, for no other reason, means that the process was stopped.
constexpr int64_t kLeastStopNs = kSecondNs / 4;

int64_t NowNs() { return Clock::now().time_since_epoch().count(); }

ipc::Record* MapRecord(GuardedFd& fd) {
  fd.Reset(ipc::CreateSealedMemory("npushim-record", sizeof(ipc::Record)));
  void* memory =
      mmap(nullptr, sizeof(ipc::Record), PROT_READ | PROT_WRITE, MAP_SHARED, fd.get(), 0);
  if (memory == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(), "cannot make the record's memory");
  }
  madvise(memory, sizeof(ipc::Record), MADV_DONTFORK);
  return new (memory) ipc::Record;
}

// Of the calling thread: its processor time, and its wait for a core.
std::pair<int64_t, int64_t> OwnTimesNs() {
  timespec cpu{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &cpu);
  return {cpu.tv_sec * kSecondNs + cpu.tv_nsec,
          NumberAfter(ReadSmallFile("/proc/thread-self/schedstat"), " ", 0)};
}

// Whether it waits in the standard library, as for another thread or process of its own.
bool WaitsForHelper(Activity activity, std::span<const Frame> frames) {
  if (frames.empty() || (activity != Activity::kInput && activity != Activity::kLock)) return false;
  const std::string& file = frames[0].code->file;
  return file.ends_with("/selectors.py") || file.ends_with("/threading.py") ||
         file.find("/multiprocessing/") != std::string::npos;
}

}  // namespace

Sampler::Sampler(const StepCounter& steps, const GcClock& gc, const Expected<FrameLayout>& layout)
    : steps_(steps),
      page_(steps.page()),
      gc_(gc),
      layout_(layout.ok() ? std::optional(*layout) : std::nullopt),
      record_(MapRecord(fd_)),
      history_(*record_, NowNs()),
      random_(getpid()),
      accounted_ns_(record_->header.started_ns),
      step_start_ns_(page_.last_step_ns),
      timed_steps_(page_.timed_steps),
      step_(page_.step) {
  layout.error().copy(record_->header.limitation, sizeof record_->header.limitation - 1);
  history_.Renumber(step_);
}

Sampler::~Sampler() { munmap(record_, sizeof(ipc::Record)); }

void Sampler::SetCapturing(bool is_capturing) {
  if (is_capturing) {
    captured_until_ns_ = INT64_MAX;
  } else if (captured_until_ns_ == INT64_MAX) {
    captured_until_ns_ = NowNs() + kSecondNs / 2;
  }
}

void Sampler::NoteError(std::string_view error) {
  auto& text = record_->exit.error;
  text[error.copy(text, sizeof text - 1)] = '\0';
}

void Sampler::NoteFailure(std::string_view reason) {
  auto& text = record_->header.limitation;
  text[reason.copy(text, sizeof text - 1)] = '\0';
  record_->header.has_failed = 1;
}

void Sampler::AfterForkInChild() {
  fd_.Reset();
  probe_.Close();
  if (reader_) reader_->AfterForkInChild();
  if (worker_) worker_->AfterForkInChild();
}

void Sampler::Run(bool pauses) {
  while (!is_stopped_) {
    Tick();
    if (!pauses) continue;
    if (++ticks_ % kTicksPerPace == 0) Pace();
    // Uneven, so that samples do not keep time with the job's steps.
    const auto sleep = period_ * static_cast<int>(75 + random_() % 51) / 100;
    const int64_t due_ns = NowNs() + sleep.count();
    std::this_thread::sleep_for(sleep);
    overslept_ns_ = NowNs() - due_ns;
  }
}

void Sampler::Pace() {
  const auto [cpu_ns, queued_ns] = OwnTimesNs();
  const double tick_ns = static_cast<double>(cpu_ns - own_cpu_ns_) / kTicksPerPace;
  const std::chrono::nanoseconds affordable(static_cast<int64_t>(tick_ns / kCoreShare));
  // The first ticks fill the caches, and say little of those to come.
  if (own_cpu_ns_ != 0) {
    period_ = std::clamp<std::chrono::nanoseconds>((period_ + affordable) / 2, kShortestPeriod,
                                                   kLongestPeriod);
  }
  own_cpu_ns_ = cpu_ns;
  own_queued_ns_ = queued_ns;
}

void Sampler::Tick() {
  FollowSteppingThread();
  // These two come first and together, so that they are of one moment.
  const Activity activity = ReadActivity();
  const bool is_idle = steps_.is_idle();
  const auto frames = reader_ ? reader_->Read(stepping_state_) : std::span<const Frame>();
  const int64_t now_ns = NowNs();
  ipc::Counters growth = ReadGrowth(now_ns);
  // What a thread does to wait for work, such as spinning, is no part of a step.
  if (const int64_t idle_ns = page_.idle_since_ns; idle_ns != 0 && idle_ns <= accounted_ns_)
    growth = {};
  const int64_t since_ns =
      now_ns - accounted_ns_ - static_cast<int64_t>(growth[ipc::kStoppedUs]) * 1000;

  ++record_->sequence;
  AdvanceSteps(now_ns, growth);
  // After a late wake-up, it does not stand for steps that have ended meanwhile.
  const int64_t stands_for_ns =
      std::min(since_ns, std::max(now_ns - step_start_ns_, 2 * period_.count()));
  SampleStacks(is_idle ? Source::kIdle : Source::kSteppingThread, activity, frames,
               std::max<int64_t>(stands_for_ns / 1000, 1));
  ++record_->sequence;
}

void Sampler::FollowSteppingThread() {
  const pid_t stepping_tid = steps_.stepping_tid();
  const pid_t tid = stepping_tid != 0 ? stepping_tid : getpid();
  if (tid == probe_.tid()) return;
  probe_.Attach(tid);
  probe_.ReadTimes(totals_);
  probe_.ReadTheRest(totals_, record_->header.open.resident_bytes);
  if (!layout_) return;
  if (!reader_) reader_.emplace(*layout_, getpid());
  stepping_state_ = stepping_tid != 0 ? 0 : layout_->main_thread;
  for (const auto& [state, id] : reader_->ListThreads(layout_->main_thread)) {
    if (stepping_state_ == 0 && id == steps_.stepping_thread()) stepping_state_ = state;
  }
}

Activity Sampler::ReadActivity() {
  const uintptr_t gil = layout_ ? layout_->statics.gil : 0;
  const Activity activity = probe_.ReadActivity(gil);
  const bool may_run = activity == Activity::kNative || activity == Activity::kUnknown;
  if (gc_.running_since_ns != 0 && (may_run || activity == Activity::kGil)) {
    return Activity::kGarbageCollection;
  }
  // The GIL lies in the interpreter's binary, so it can always be read.
  const auto* fields = reinterpret_cast<const volatile uintptr_t*>(gil);
  const bool has_gil =
      gil != 0 && fields[1] == stepping_state_ && static_cast<uint32_t>(fields[2]) == 1;
  return may_run && has_gil ? Activity::kPython : activity;
}

ipc::Counters Sampler::ReadGrowth(int64_t now_ns) {
  ipc::Counters totals = totals_;
  probe_.ReadTimes(totals);
  if (now_ns >= all_counters_due_ns_ || overslept_ns_ > kLeastStopNs) {
    all_counters_due_ns_ = now_ns + std::max(kAllCountersPeriodNs, 4 * period_.count());
    probe_.ReadTheRest(totals, record_->header.open.resident_bytes);
  }
  const int64_t gc_ns = gc_.total_ns;
  const int64_t gc_since_ns = gc_.running_since_ns;
  totals[ipc::kGcUs] =
      (gc_ns + (gc_since_ns != 0 ? std::max<int64_t>(now_ns - gc_since_ns, 0) : 0)) / 1000;
  totals[ipc::kCollections] = gc_.count;
  ipc::Counters growth{};
  for (size_t i = 0; i < growth.size(); ++i) {
    growth[i] = totals[i] - std::min(totals[i], totals_[i]);
    totals_[i] += growth[i];
  }
  if (overslept_ns_ > kLeastStopNs) {
    const auto explained_us =
        growth[ipc::kCpuUs] + growth[ipc::kQueuedUs] + growth[ipc::kThrottledUs];
    const int64_t stopped_ns = overslept_ns_ - static_cast<int64_t>(explained_us) * 1000 -
                               (OwnTimesNs().second - own_queued_ns_);
    if (stopped_ns > overslept_ns_ / 2) growth[ipc::kStoppedUs] = stopped_ns / 1000;
  }
  return growth;
}

void Sampler::AdvanceSteps(int64_t now_ns, ipc::Counters growth) {
  const bool is_captured = accounted_ns_ < captured_until_ns_;
  // Each step gets the share of the growth that it has of the time.
  const auto account_until = [&](int64_t end_ns) {
    end_ns = std::clamp(end_ns, accounted_ns_, now_ns);
    const double share = end_ns == now_ns ? 1
                                          : static_cast<double>(end_ns - accounted_ns_) /
                                                static_cast<double>(now_ns - accounted_ns_);
    ipc::Counters part{};
    for (size_t i = 0; i < part.size(); ++i) {
      growth[i] -= part[i] = static_cast<uint64_t>(static_cast<double>(growth[i]) * share);
    }
    history_.AddTime(end_ns / 1000 - accounted_ns_ / 1000, part, is_captured);
    accounted_ns_ = end_ns;
  };
  const auto end_steps = [&](uint64_t count, int64_t end_ns, std::optional<uint64_t> timed_step) {
    account_until(end_ns);
    if (timed_step) NoteDetails(*timed_step);
    history_.EndSteps(count, step_start_ns_ = end_ns);
    step_ += static_cast<int64_t>(count);
  };

  const uint64_t timed = page_.timed_steps.load(std::memory_order_acquire);
  const int64_t last_step_ns = page_.last_step_ns;
  const int64_t step = page_.step;
  constexpr uint64_t kKept = ipc::StatusPage::kTimedSteps;
  const uint64_t first_kept = std::max(timed_steps_, timed - std::min(timed, kKept / 2));
  const auto length_ns = [&](uint64_t i) {
    return int64_t{page_.step_us[i % kKept]} * 1000 + steps_.idle_ns(i);
  };
  // The first step has no length, and very short ones may have left the page. Their end is found by
  // counting back.
  const bool is_first = step_start_ns_ == 0 && last_step_ns != 0;
  if (const uint64_t untimed = first_kept - timed_steps_ + (is_first ? 1 : 0); untimed > 0) {
    int64_t end_ns = last_step_ns;
    for (uint64_t i = first_kept; i < timed; ++i) end_ns -= length_ns(i);
    end_steps(untimed, end_ns, std::nullopt);
  }
  for (uint64_t i = first_kept; i < timed; ++i) end_steps(1, step_start_ns_ + length_ns(i), i);
  timed_steps_ = timed;
  // Lengths are rounded down. A step that ends during these reads makes them differ once.
  if (step == step_ && step_start_ns_ != 0) step_start_ns_ = last_step_ns;
  if (step != step_ && numbering_differed_) history_.Renumber(step_ = step);
  numbering_differed_ = step != step_;
  account_until(now_ns);
}

void Sampler::NoteDetails(uint64_t timed_step) {
  const Batch batch = steps_.batch(timed_step);
  history_.AddTotal(Source::kIdleTime, 0, steps_.idle_ns(timed_step) / 1000);
  history_.AddTotal(Source::kPrefill, batch[kPrefillRequests], batch[kPrefillTokens]);
  history_.AddTotal(Source::kDecode, batch[kDecodeRequests], batch[kDecodeTokens]);
  history_.AddTotal(Source::kAttended, 0, batch[kAttendedTokens]);
}

void Sampler::SampleStacks(Source source, Activity activity, std::span<const Frame> frames,
                           uint64_t us) {
  ipc::Sample sample = history_.AddSample(frames, source, activity, us);
  ipc::Sample& latest = record_->header.latest;
  if (sample.stack == latest.stack) sample.us += latest.us;
  latest = sample;
  if (!reader_) return;
  if (activity == Activity::kGil) {
    if (const uintptr_t holder = reader_->LastGilHolder(); holder != stepping_state_) {
      history_.AddSample(reader_->Read(holder), Source::kGilHolder, Activity::kPython, us);
    }
  }
  const bool waits = activity != Activity::kGil && WaitsForHelper(activity, frames);
  if (waits && SampleWorker(accounted_ns_, us)) return;
  other_threads_due_us_ += us;
  if (other_threads_due_us_ >= kOtherThreadPeriodUs / (waits ? 6 : 1)) {
    SampleOtherThread(std::exchange(other_threads_due_us_, 0));
  }
}

bool Sampler::SampleWorker(int64_t now_ns, uint64_t us) {
  if (now_ns >= children_due_ns_) {
    children_due_ns_ = now_ns + kChildrenPeriodNs;
    children_ = ListChildren();
  }
  if (children_.empty()) return false;
  // One at a time bounds the memory. One that waits itself is not what the job waits for.
  const pid_t pid = children_[worker_samples_++ / kSamplesPerWorker % children_.size()];
  if (!worker_ || worker_->pid() != pid) worker_ = std::make_unique<ChildReader>(*layout_, pid);
  const auto frames = worker_->Read();
  if (frames.empty() || IsHousekeeper(frames)) {
    std::erase(children_, pid);
    return false;
  }
  if (frames[0].code->file.ends_with("/selectors.py")) {
    worker_samples_ += kSamplesPerWorker / 4;
  }
  history_.AddSample(frames, Source::kWorker, Activity::kUnknown, us);
  return true;
}

void Sampler::SampleOtherThread(uint64_t us) {
  if (next_thread_ >= threads_.size()) {
    threads_ = reader_->ListThreads(layout_->main_thread);
    std::erase_if(threads_, [&](const auto& thread) { return thread.state == stepping_state_; });
    next_thread_ = 0;
    if (threads_.empty()) return;
  }
  const auto frames = reader_->Read(threads_[next_thread_++].state);
  if (frames.empty()) return;
  history_.AddSample(frames, Source::kOtherThread, Activity::kUnknown, us * threads_.size());
}

}  // namespace npud::shim
