// Holds one recording against its budget: samples what it has recorded and what is free, and shares
// its needs with the other captures on the host.
#pragma once

#include "shim/base/background.h"
#include "shim/native/budget.h"
#include "shim/native/claims.h"
#include "shim/native/plan.h"

namespace npud::shim {

// It never waits for the output's file system. Its claims last as long as it does.
class ResourceGuard {
 public:
  explicit ResourceGuard(const Plan& plan);

  // Fails if the recording has to end now. Else says how soon to check again.
  Expected<std::chrono::milliseconds> Check();

  // From the stop on. Memory that the stop has taken is no longer free, so it is claimed no longer.
  void Settle(bool has_stopped);

  // As of the last check.
  const StopCost& cost() const { return cost_; }
  const Budget& budget() const { return budget_; }

 private:
  struct Output {
    Disk disk;
    int64_t written_bytes = 0;
  };

  void ReadOutput();
  Recorded ReadRecorded();
  int64_t FileInMemory() const;
  int64_t LastingGrowth();
  double Slowness() const;
  Demand Share(const Pool& pool, int64_t bytes);

  const Plan plan_;
  Budget budget_;
  Claims claims_;
  const ThreadTimes times_at_start_;
  const int64_t resident_at_start_;
  std::deque<std::pair<Time, int64_t>> growth_;  // The latest samples.
  std::optional<Output> output_;
  std::future<Output> next_output_;
  Time next_output_due_;
  StopCost cost_;
  int64_t resident_at_check_ = 0;
  std::vector<Pool> memory_;
  int64_t memory_needed_ = 0;  // By all captures.
};

}  // namespace npud::shim
