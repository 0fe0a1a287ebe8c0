#include "analysis/analyses/step_windows.h"

#include "analysis/model/interval_union.h"

namespace npud::analysis {
namespace {

// A kernel that starts this long after its launch has stood in a queue.
constexpr Ns kLeastQueueing = 1'000'000;

bool IsDeviceWork(const Span& span) {
  return span.kind == Kind::kKernel || span.kind == Kind::kCollective;
}

// The host's ranges themselves.
std::vector<StepWindow> WindowsOnCpu(const Profile& profile) {
  std::vector<StepWindow> windows;
  Ns taken_until = INT64_MIN;
  for (const StepRange& range : profile.steps) {
    const Ns start = std::max(range.start, taken_until);
    taken_until = std::max(range.end, start);
    windows.push_back({range.step, start, taken_until});
  }
  return windows;
}

// From a step's first task to its last, as in the vendor's table.
std::vector<StepWindow> WindowsOnNpu(const Profile& profile) {
  std::map<int32_t, IntervalUnion> extents;
  for (const Span& span : profile.on_device) {
    if (IsDeviceWork(span) && span.step != kNoStep) extents[span.step].Add(span);
  }
  std::map<int32_t, Ns> host_starts;
  for (const StepRange& range : profile.steps) host_starts.emplace(range.step, range.start);
  std::vector<StepWindow> windows;
  Ns taken_until = INT64_MIN;
  for (const auto& [step, extent] : extents) {
    const Ns start = std::max(extent.first(), taken_until);
    const auto host = host_starts.find(step);
    const Ns idle_from = host != host_starts.end() ? std::max(host->second, taken_until) : start;
    taken_until = std::max(extent.last(), start);
    windows.push_back({step, start, taken_until, std::max<Ns>(start - idle_from, 0)});
  }
  return windows;
}

// Until its main stream gets to the step's first kernel, the device is at work that the capture
// began too late to see launched, or to see at all.
Ns EndOfBacklog(const Profile& profile, int32_t step) {
  struct Stream {
    const Span* first = nullptr;
    double computing_us = 0;
  };
  std::map<uint8_t, std::map<uint16_t, Stream>> devices;
  Ns end = INT64_MAX;
  for (const Span& span : profile.on_device) {
    if (!IsDeviceWork(span) || span.step != step || span.launched == 0) continue;
    // A kernel may also stand behind a collective of its own step, or behind another device.
    if (span.kind == Kind::kCollective) end = std::min(end, span.start);
    Stream& stream = devices[span.device].try_emplace(span.track, Stream{&span}).first->second;
    if (span.kind == Kind::kKernel) stream.computing_us += span.us();
  }
  for (const auto& [device, streams] : devices) {
    const Span& first = *std::ranges::max_element(streams, {}, [](const auto& each) {
                           return each.second.computing_us;
                         })->second.first;
    end = std::min(end, first.start - first.launched > kLeastQueueing ? first.start : INT64_MIN);
  }
  return devices.empty() ? INT64_MIN : end;
}

// A step ends once the host has left it and the device has done what it launched. Copies do not
// count, since a step often copies for the next one or the last.
std::vector<StepWindow> WindowsOnGpu(const Profile& profile) {
  const bool knows_launches = std::ranges::any_of(
      profile.on_device, [](const Span& span) { return IsDeviceWork(span) && span.launched != 0; });
  std::vector<Ns> work_ends(profile.steps.size(), INT64_MIN);
  for (const Span& span : profile.on_device) {
    if (!IsDeviceWork(span) || span.step == kNoStep || (knows_launches && span.launched == 0))
      continue;
    const auto next = std::ranges::upper_bound(
        profile.steps, knows_launches ? span.launched : span.start, {}, &StepRange::start);
    if (next == profile.steps.begin()) continue;
    Ns& end = work_ends[next - profile.steps.begin() - 1];
    end = std::max(end, span.end);
  }
  // A profiler's first and last marks may stand for no iteration.
  const auto has_work = [](Ns end) { return end != INT64_MIN; };
  const size_t first = std::ranges::find_if(work_ends, has_work) - work_ends.begin();
  const size_t end =
      work_ends.rend() - std::find_if(work_ends.rbegin(), work_ends.rend(), has_work);
  std::vector<StepWindow> windows;
  Ns taken_until = first < end ? EndOfBacklog(profile, profile.steps[first].step) : 0;
  for (size_t i = first; i < end; ++i) {
    const StepRange& range = profile.steps[i];
    const Ns start = std::max(range.start, taken_until);
    taken_until = std::max({range.end, work_ends[i], start});
    windows.push_back({range.step, start, taken_until});
  }
  return windows;
}

}  // namespace

std::vector<StepWindow> StepWindows(const Profile& profile) {
  if (profile.lacks_kernels) return {};
  std::vector<StepWindow> windows = profile.platform == Platform::kCpu   ? WindowsOnCpu(profile)
                                    : profile.platform == Platform::kNpu ? WindowsOnNpu(profile)
                                                                         : WindowsOnGpu(profile);
  std::erase_if(windows, [](const StepWindow& window) { return window.step == kNoStep; });
  if (!windows.empty()) return windows;
  IntervalUnion all;
  profile.ForEachWorkSpan([&](const Span& span) { all.Add(span); });
  if (all.us() > 0) windows.push_back({kNoStep, all.first(), all.last()});
  return windows;
}

}  // namespace npud::analysis
