#include "shim/native/resource_guard.h"

#include <algorithm>

namespace npud::shim {
namespace {

// The job's own tensors come and go, and a trace only grows. So a rise counts once it has lasted.
constexpr std::chrono::milliseconds kLasting{200};
// Kineto keeps no more of CUPTI's records than this.
constexpr int64_t kMostDeviceBytes = 128 << 20;
// More than torch_npu was seen to hold back. Any further growth is the job's own.
constexpr int64_t kMostBacklogBytes = 512 << 20;
// Below this, a stop is too short for the speed of the core to matter.
constexpr double kNegligibleStopS = 0.02;
constexpr int64_t kEnoughSpareMemory = int64_t{4} << 30;

}  // namespace

// Containers that share a daemon see one runtime folder. Without a daemon, ranks still see one
// /dev.
ResourceGuard::ResourceGuard(const Plan& plan)
    : plan_(plan),
      budget_(plan.limits),
      claims_({plan.request.runtime_dir, "/dev"}),
      times_at_start_(ReadThreadTimes(plan.recording.thread)),
      resident_at_start_(ResidentBytes()) {}

Expected<std::chrono::milliseconds> ResourceGuard::Check() {
  ReadOutput();
  const Recorded recorded = ReadRecorded();
  cost_ = EstimateStop(recorded, 1);
  if (cost_.stop_s > kNegligibleStopS) cost_ = EstimateStop(recorded, Slowness());

  Budget::Sample sample{.cost = cost_, .paused_s = plan_.recording.paused_s};
  const int64_t memory_bytes = cost_.memory_bytes + FileInMemory();
  resident_at_check_ = ResidentBytes();
  memory_ = ReadMemory(memory_needed_ * 2 + kEnoughSpareMemory);
  for (const Pool& pool : memory_) {
    sample.memory.push_back(Share(pool, memory_bytes));
    memory_needed_ = std::max(memory_needed_, sample.memory.back().needed_bytes);
  }
  if (output_) {
    Demand& disk = sample.disk.emplace(Share(output_->disk, cost_.disk_bytes));
    // The ranks on other hosts are taken to record as much as these.
    const int64_t here = std::max(disk.captures, plan_.request.rank_count.value_or(1));
    const int64_t ranks = std::min<int64_t>(plan_.request.total_ranks.value_or(1), 1 << 20);
    if (output_->disk.is_remote && ranks > here) {
      disk.needed_bytes = disk.needed_bytes / here * ranks;
      disk.captures = ranks;
    }
  }
  const auto rest = budget_.Check(sample);
  const bool awaits_first_answer = !output_ && Clock::now() < next_output_due_;
  return rest.ok() && awaits_first_answer ? std::chrono::milliseconds(5) : rest;
}

void ResourceGuard::Settle(bool has_stopped) {
  const int64_t taken = has_stopped ? cost_.memory_bytes : ResidentBytes() - resident_at_check_;
  const int64_t left = cost_.memory_bytes - std::clamp<int64_t>(taken, 0, cost_.memory_bytes);
  for (const Pool& pool : memory_) Share(pool, left + FileInMemory());
}

int64_t ResourceGuard::FileInMemory() const {
  return output_ && output_->disk.is_memory ? cost_.disk_bytes : 0;
}

// One request is under way at a time, so a file system that hangs holds one thread.
void ResourceGuard::ReadOutput() {
  if (IsReady(next_output_)) output_ = next_output_.get();
  if (next_output_.valid() || Clock::now() < next_output_due_) return;
  next_output_due_ = Clock::now() + Budget::kLongestRest / 2;
  next_output_ =
      InBackground([folder = plan_.request.output_dir, growing = plan_.recording.growing_path] {
        return Output{ReadDisk(folder), TreeBytes(growing)};
      });
}

Recorded ResourceGuard::ReadRecorded() {
  const Recording& recording = plan_.recording;
  Recorded recorded{.has_shapes = plan_.IsOn("record_shapes") || plan_.IsOn("with_flops"),
                    .has_memory_events = plan_.IsOn("profile_memory"),
                    .written_bytes = output_ ? output_->written_bytes : 0};
  if (recording.count_events) recorded.events = recording.count_events(recorded.has_shapes);
  if (!recording.growing_path.empty()) {
    recorded.storage = Storage::kFiles;
    recorded.grown_bytes = std::min(LastingGrowth(), kMostBacklogBytes);
  } else if (!recorded.events.operators) {
    recorded.storage = recording.count_events ? Storage::kKineto : Storage::kMemory;
    recorded.grown_bytes = LastingGrowth();
  } else if (recording.buffers_device_events) {
    recorded.grown_bytes = std::min(LastingGrowth(), kMostDeviceBytes);
  }
  return recorded;
}

int64_t ResourceGuard::LastingGrowth() {
  const Time now = Clock::now();
  growth_.emplace_back(now, std::max<int64_t>(ResidentBytes() - resident_at_start_, 0));
  while (growth_.size() > 1 && growth_[1].first + kLasting <= now) growth_.pop_front();
  return std::ranges::min(growth_, {}, &std::pair<Time, int64_t>::second).second;
}

// A thread that has had to wait for a core while it recorded will wait as much while it stops.
double ResourceGuard::Slowness() const {
  const ThreadTimes times = ReadThreadTimes(plan_.recording.thread);
  const auto running = static_cast<double>(times.running_ns - times_at_start_.running_ns);
  const auto queued = static_cast<double>(times.queued_ns - times_at_start_.queued_ns);
  return CoreSlowness() * (running > 0 ? 1 + queued / running : 1);
}

Demand ResourceGuard::Share(const Pool& pool, int64_t bytes) {
  const Claims::Others others = claims_.Claim(pool.key, bytes);
  return {pool.free_bytes, bytes + others.bytes, 1 + others.count};
}

}  // namespace npud::shim
