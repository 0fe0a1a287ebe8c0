// Compares each rank's time in some steps with its own usual time, or with its peers' time.
//
// Ranks in lockstep are slow together. The one to blame is the one whose extra time is its own
// work, and not a wait for the others.
#pragma once

#include <absl/container/flat_hash_set.h>

#include "analysis/why/run.h"

namespace npud::why {

// One rank's time, or the mean of several ranks', beside what it is compared with.
struct Excess {
  int64_t rank = 0;
  Tally actual;
  Tally usual;         // Scaled to as many steps.
  double own_s = 0;    // The extra time that was not spent waiting for others.
  double error_s = 0;  // Its standard error, from sampling.
  // The same for the one cause or function that has grown most, which fewer samples can show.
  double part_s = 0;
  double part_error_s = 0;
  Cause part_cause = Cause::kUnknown;
  double waited_s = 0;  // These two are whole times, and not differences.
  double usually_waited_s = 0;

  double extra(Tally::Figure figure) const { return actual[figure] - usual[figure]; }
  // The extra wait for a core, less what comes with using one for longer.
  double ExtraContention() const;
};

class Comparison {
 public:
  // `usual` has a tally for each of `ranks`, of any number of steps.
  static Comparison WithPast(const Run& run, const std::vector<const Rank*>& ranks,
                             const StepSet& steps, const std::vector<Tally>& usual);
  static Comparison WithPeers(const Run& run, const std::vector<const Rank*>& ranks,
                              const StepSet& steps);

  const Run& run() const { return *run_; }
  const std::vector<Excess>& ranks() const { return ranks_; }
  bool is_with_past() const { return is_with_past_; }
  bool IsWait(const Spot& spot) const;
  double WaitIn(const Tally& tally) const;
  // Whether waiting uses a core, so that processor time is no measure of work.
  bool SpinsIn(const Tally& tally) const;
  // The mean of those ranks; of all, if there are none.
  Excess Mean(const std::vector<const Excess*>& some = {}) const;
  // Those whose own extra time is beyond doubt, and far beyond the other ranks'.
  std::vector<const Excess*> LateRanks() const;

 private:
  Comparison(const Run& run, bool is_with_past) : run_(&run), is_with_past_(is_with_past) {}

  // Corrects the first guess at which places are waits, from how the ranks differ.
  void FindWaits();
  bool TakeTurns(const std::vector<const Excess*>& late) const;
  void Measure(Excess& rank, double usual_samples) const;

  const Run* run_;
  bool is_with_past_;
  std::vector<Excess> ranks_;
  absl::flat_hash_set<StackId> spins_;       // Places that run, but only to wait.
  absl::flat_hash_set<StackId> own_blocks_;  // Places that block, but not on other ranks.
};

}  // namespace npud::why
