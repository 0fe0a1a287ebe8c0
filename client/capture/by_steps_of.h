// Times a capture of several roles by the steps of one of them, such as an RL job's driver.
#pragma once

#include "client/connect/fleet.h"

namespace npud {

inline constexpr std::chrono::milliseconds kStepPollPeriod{10};
// The ranks are armed this long before the step, for their profilers to start.
inline constexpr double kLeadSeconds = 1;

// Follows the step count of one process.
class StepLeader {
 public:
  // The first process of that role which has steps. Narrows `selector` to its job.
  static absl::StatusOr<StepLeader> Find(Fleet& fleet, const std::string& role,
                                         v1::Selector& selector);

  const v1::Process& process() const { return process_; }
  bool HasBegun(int64_t step) const;
  // The least time until that step begins, by its latest steps. 0 if it may begin at any moment.
  double SecondsUntil(int64_t step) const;
  // The first step that leaves the ranks time to start their profilers.
  int64_t NextStepInReach() const;
  // Reads its progress until `has_come`. CANCELLED once `goes_on` is false.
  absl::Status Await(const std::function<bool()>& has_come, const std::function<bool()>& goes_on);
  absl::Status Refresh();

 private:
  StepLeader(Fleet& fleet, size_t host, v1::Process process)
      : fleet_(&fleet), host_(host), process_(std::move(process)) {}

  double ShortestStepSeconds() const;

  Fleet* fleet_;
  size_t host_;
  v1::Process process_;
};

// Whether no rank of the capture is at work without recording. An idle one starts with its work.
bool AreAllRecording(Fleet& fleet, const std::string& capture_id);

}  // namespace npud
