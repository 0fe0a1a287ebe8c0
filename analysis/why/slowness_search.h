// The searches behind ExplainSlowness. slowness.cc has those that compare steps with other steps,
// batches.cc that for an engine, and always_slow.cc those that compare ranks with their peers.
#pragma once

#include "analysis/why/blame.h"
#include "analysis/why/slowness.h"

namespace npud::why {

inline constexpr double kLeastJudgedSteps = 5;
inline constexpr double kLeastUnexplainedSeconds = 1.2;
inline constexpr double kLeastStallSeconds = 0.8;
inline constexpr double kLeastNotedShare = 0.05;  // Of the time.

inline bool IsBusyHost(const Finding& finding) {
  return finding.ranks.empty() && finding.cause == Cause::kCpuContention;
}

class SlownessSearch {
 public:
  SlownessSearch(const Run& run, const std::vector<const Rank*>& ranks, Cells cells)
      : run_(run),
        ranks_(ranks),
        cells_(std::move(cells)),
        recent_(Filter(cells_, &Cell::is_recent)),
        recent_wall_(WallOf(recent_)) {}

  // Each of these takes the steps that it has explained out of `cells_`.
  bool ExplainShift();
  void ExplainStalls();
  void NoteLongSteps();
  void ExplainSlowSteps();
  void ExplainSlowBatches();
  void ExplainWhatIsAlwaysSlow();

  Slowness result;

 private:
  std::vector<Tally> SumAll(std::span<const Cell> cells) const;
  void ExplainCommonCost(const Comparison& comparison, const Cells& recent);
  void Report(Finding finding, const StepSet& steps);
  void ReportAlwaysLate(Diagnosis finding, StepSet steps);
  bool IsBlip(const Finding& finding, bool is_over) const;
  void NoteSmallLoss(const Finding& finding, const Cells& cells);
  void Remove(const StepSet& steps);
  bool IsNotedAsLong(const Cell& cell) const;

  const Run& run_;
  const std::vector<const Rank*>& ranks_;
  Cells cells_;
  const Cells recent_;
  const double recent_wall_;
  std::vector<std::pair<StepSet, std::string>> long_steps_;  // Each with its note.
};

}  // namespace npud::why
