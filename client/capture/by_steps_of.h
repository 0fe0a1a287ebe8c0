// Times a capture of several roles by the steps of one of them, such as an RL job's driver.
#pragma once

#include "client/connect/fleet.h"

namespace npud {

// Within npud's default limit on requests.
inline constexpr std::chrono::milliseconds kStepPollPeriod{2};

// Follows the step count of one process.
class StepLeader {
 public:
  // The first process of that role which has steps. Narrows `selector` to its job.
  static absl::StatusOr<StepLeader> Find(Fleet& fleet, const std::string& role,
                                         v1::Selector& selector);

  const v1::Process& process() const { return process_; }
  // Returns as soon as it has finished that many steps, or once `goes_on` is false.
  absl::Status AwaitStep(int64_t step, const std::function<bool()>& goes_on);

 private:
  StepLeader(Fleet& fleet, size_t host, v1::Process process)
      : fleet_(&fleet), host_(host), process_(std::move(process)) {}

  Fleet* fleet_;
  size_t host_;
  v1::Process process_;
};

}  // namespace npud
