#include "shim/native/budget.h"

#include <algorithm>
#include <cmath>

namespace npud::shim {
namespace {

constexpr int64_t kMegabyte = 1 << 20;
constexpr int64_t kLeastDiskReserve = 32 * kMegabyte;
constexpr int64_t kLeastMemoryReserve = kMemoryToBeginBytes / 2;
// Any stop takes about this much.
constexpr int64_t kNegligibleMemory = 8 * kMegabyte;
// For the error of an estimate, and for what is recorded until the job's thread responds.
constexpr double kMargin = 1.25;
constexpr double kMostOverPause = 1.5;
// For the last events before the job's thread responds.
constexpr double kSlackS = 0.2;
// The most that one second of recording adds, with Python stacks on a fast core.
constexpr double kFastestMemory = 8e9;
constexpr double kFastestDisk = 2e9;
constexpr double kFastestPause = 20;
constexpr double kShortestRestS = 0.005;

std::string Megabytes(int64_t bytes) {
  return std::to_string(std::max<int64_t>(bytes, 0) / kMegabyte) + " MB";
}

std::string Needs(const Demand& demand) {
  const std::string who = demand.captures > 1
                              ? "the traces of " + std::to_string(demand.captures) + " ranks"
                              : "the trace";
  return "saving " + who + " needs about " + Megabytes(demand.needed_bytes);
}

// How long the fastest captures would take to use up what is left. Negative if nothing is.
double SecondsLeft(const Demand& demand, int64_t reserve, double fastest) {
  const double left = static_cast<double>(demand.free_bytes - reserve) -
                      kMargin * static_cast<double>(demand.needed_bytes);
  return left / fastest / static_cast<double>(demand.captures);
}

}  // namespace

Expected<void> CheckDiskToBegin(int64_t free_bytes, const std::string& folder) {
  if (free_bytes >= 2 * kLeastDiskReserve) return {};
  return Problem{"the disk under " + folder + " has only " + Megabytes(free_bytes) +
                 " free, and a capture needs " + Megabytes(2 * kLeastDiskReserve) +
                 "; free some disk space, or choose another --log-file"};
}

Expected<void> CheckMemoryToBegin(int64_t free_bytes) {
  if (free_bytes >= kMemoryToBeginBytes) return {};
  return Problem{"only " + Megabytes(free_bytes) + " of memory is free, and a capture needs " +
                 Megabytes(kMemoryToBeginBytes) +
                 "; free some memory, or raise the job's memory limit"};
}

Expected<std::chrono::milliseconds> Budget::Check(const Sample& sample) {
  double rest_s = std::chrono::duration<double>(kLongestRest).count();
  const auto is_spent = [&](double seconds_left) {
    rest_s = std::min(rest_s, seconds_left);
    return seconds_left <= 0;
  };
  fits_pause_ =
      !limits_.pause_s || sample.cost.stop_s <= *limits_.pause_s * kMostOverPause + kSlackS;
  fits_memory_ = std::ranges::all_of(sample.memory, [](const Demand& memory) {
    return memory.needed_bytes <= kNegligibleMemory ||
           SecondsLeft(memory, kNegligibleMemory * memory.captures, kFastestMemory) > 0;
  });
  if (sample.disk) {
    Demand disk = *sample.disk;
    if (first_free_disk_ < 0) first_free_disk_ = disk.free_bytes;
    disk.free_bytes = least_free_disk_ = std::min(least_free_disk_, disk.free_bytes);
    fits_disk_ = disk.needed_bytes <= disk.free_bytes - kLeastDiskReserve / 2;
    const int64_t reserve = std::max(kLeastDiskReserve, first_free_disk_ / 2);
    if (is_spent(SecondsLeft(disk, reserve, kFastestDisk))) {
      return Problem{"ended early, because the disk has only " + Megabytes(disk.free_bytes) +
                     " free, the reserve for the job is " + Megabytes(reserve) +
                     (disk.needed_bytes > 0 ? ", and " + Needs(disk) : "")};
    }
  }
  if (first_free_memory_ < 0 && !sample.memory.empty()) {
    first_free_memory_ = std::ranges::min(sample.memory, {}, &Demand::free_bytes).free_bytes;
  }
  const int64_t reserve = std::max(kLeastMemoryReserve, first_free_memory_ / 10);
  for (const Demand& memory : sample.memory) {
    if (!is_spent(SecondsLeft(memory, reserve, kFastestMemory))) continue;
    return Problem{"ended early, because only " + Megabytes(memory.free_bytes) +
                   " of memory is free, the reserve for the job is " + Megabytes(reserve) +
                   ", and " + Needs(memory)};
  }
  if (is_spent(SecondsLeft({limits_.storage_bytes - sample.cost.trace_bytes}, 0, kFastestDisk))) {
    return Problem{"ended at its --storage-limit of " + Megabytes(limits_.storage_bytes)};
  }
  if (const std::optional<double> limit = limits_.pause_s) {
    // After a slow start there would else be no trace at all.
    const double allowed_s = std::max(*limit - sample.paused_s, *limit / 4);
    if (is_spent((allowed_s - sample.cost.stop_s) / kFastestPause)) {
      return Problem{
          "ended early, to keep the pause for stopping the profiler within the --max-pause of " +
          std::to_string(std::llround(*limit * 1000)) + " ms"};
    }
  }
  return std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::duration<double>(std::max(rest_s, kShortestRestS)));
}

}  // namespace npud::shim
