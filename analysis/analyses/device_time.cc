#include "analysis/analyses/device_time.h"

namespace npud::analysis {
namespace {

constexpr double kLeastShareOfBusiest = 0.01;

enum Task {
  kComputes,
  kEncloses,  // An operator on the CPU that may also hold a wait, such as an autograd node.
  kWaits,     // An operator on the CPU that waits for a collective.
  kCommunicates,
  kFuses,  // An Ascend kernel that communicates.
  kReceives,
  kTaskCount
};

// Takes spans in the order of their starts, and holds only how far each kind of work reaches.
class DeviceSweep {
 public:
  explicit DeviceSweep(const std::vector<StepWindow>& windows)
      : windows_(windows), sums_(windows.size()) {
    until_.fill(INT64_MIN);
    time_.strips.resize(windows.size());
  }

  void Add(Task task, const Span& span) {
    AdvanceTo(span.start);
    until_[task] = std::max(until_[task], span.end);
  }

  DeviceTime Finish(int device) {
    AdvanceTo(INT64_MAX);
    time_.device = device;
    for (size_t i = 0; i < windows_.size(); ++i) {
      const auto us = ToMicroseconds;
      const Sums& sum = sums_[i];
      const Ns length = windows_[i].end - windows_[i].start;
      time_.steps.push_back({windows_[i].step, us(sum.computing), us(sum.exposed),
                             us(sum.overlapped), us(sum.exposed + sum.overlapped),
                             us(length - sum.computing - sum.exposed), us(length - sum.receiving),
                             us(sum.receiving), us(std::max<Ns>(sum.exposed - sum.receiving, 0)),
                             us(windows_[i].preparing)});
      time_.fused_us.push_back(us(sum.fused));
    }
    return std::move(time_);
  }

 private:
  struct Sums {
    Ns computing = 0;
    Ns exposed = 0;
    Ns overlapped = 0;
    Ns receiving = 0;
    Ns fused = 0;
  };
  static constexpr size_t kSlices = std::tuple_size_v<Strip>;

  void AdvanceTo(Ns time) {
    while (window_ < windows_.size() && now_ < time) {
      const StepWindow& window = windows_[window_];
      if (now_ < window.start) {
        now_ = std::min(window.start, time);
      } else if (now_ < window.end) {
        Ns end = std::min(window.end, time);
        for (const Ns until : until_) end = until > now_ ? std::min(end, until) : end;
        Account(window, end);
        now_ = end;
      } else {
        ++window_;
        slices_ = {};
      }
    }
  }

  // From now to `end`, in which nothing begins or ends.
  void Account(const StepWindow& window, Ns end) {
    const auto does = [&](Task task) { return until_[task] > now_; };
    const bool communicates = does(kCommunicates) || does(kWaits) || does(kFuses);
    const bool computes = !does(kWaits) && (does(kComputes) || (does(kEncloses) && !communicates));
    const Use use = computes ? Use::kComputing : communicates ? Use::kExposed : Use::kFree;
    const Ns length = end - now_;
    Sums& sum = sums_[window_];
    if (computes) sum.computing += length;
    if (communicates) (computes ? sum.overlapped : sum.exposed) += length;
    if (does(kReceives)) sum.receiving += length;
    if (does(kFuses) && !computes) sum.fused += length;
    if (now_ == window.start) time_.free.Add(window.start - window.preparing, window.start);
    if (use == Use::kFree) time_.free.Add(now_, end);
    Paint(window, end, use);
  }

  void Paint(const StepWindow& window, Ns end, Use use) {
    const double per_ns = kSlices / static_cast<double>(window.end - window.start);
    const double from = static_cast<double>(now_ - window.start) * per_ns;
    const double to = static_cast<double>(end - window.start) * per_ns;
    for (auto slice = static_cast<size_t>(from); slice < kSlices; ++slice) {
      const auto left = static_cast<double>(slice);
      if (left >= to) break;
      auto& shares = slices_[slice];
      shares[static_cast<size_t>(use)] += std::min(to, left + 1) - std::max(from, left);
      time_.strips[window_][slice] =
          static_cast<Use>(std::ranges::max_element(shares) - shares.begin());
    }
  }

  const std::vector<StepWindow>& windows_;
  std::vector<Sums> sums_;
  std::array<Ns, kTaskCount> until_{};
  std::array<std::array<double, 3>, kSlices> slices_{};  // By Use, for the current window.
  size_t window_ = 0;
  Ns now_ = INT64_MIN;
  DeviceTime time_;
};

Task TaskOf(const Profile& profile, const Span& span) {
  if (span.kind == Kind::kCollective) return kCommunicates;
  if (span.kind == Kind::kKernel) return profile.Communicates(span) ? kFuses : kComputes;
  if (profile.Communicates(span)) return kWaits;
  return profile.NameOf(span).starts_with("aten::") ? kComputes : kEncloses;
}

double BusyUs(const DeviceTime& device) {
  double us = 0;
  for (const StepTimes& times : device.steps) us += times.computing + times.exposed;
  return us;
}

}  // namespace

std::vector<DeviceTime> MeasureDevices(const Profile& profile,
                                       const std::vector<StepWindow>& windows) {
  std::map<int, DeviceSweep> sweeps;
  profile.ForEachWorkSpan([&](const Span& span) {
    if (span.kind == Kind::kCopy) return;
    DeviceSweep& sweep = sweeps.try_emplace(span.device, windows).first->second;
    sweep.Add(TaskOf(profile, span), span);
    if (span.kind == Kind::kCollective && profile.NameOf(span).starts_with("hcom_receive"))
      sweep.Add(kReceives, span);
  });
  if (sweeps.empty()) sweeps.try_emplace(0, windows);
  std::vector<DeviceTime> devices;
  for (auto& [device, sweep] : sweeps) devices.push_back(sweep.Finish(device));
  std::ranges::stable_sort(devices, std::greater(), BusyUs);
  const double least_us = kLeastShareOfBusiest * BusyUs(devices[0]);
  std::erase_if(devices, [&](const DeviceTime& each) { return BusyUs(each) < least_us; });
  return devices;
}

}  // namespace npud::analysis
