// Explains the time that a job has lost while it made steps.
#pragma once

#include "analysis/why/episodes.h"

namespace npud::why {

struct Slowness {
  std::vector<Finding> findings;
  std::vector<std::string> notes;  // Losses that are too small, or too usual, for a finding.
  StepSet steps;                   // The recent ones. Empty if there were too few to judge.
  double wall_s = 0;               // Their time.
  std::string unjudged;  // A sentence for the headline, if some steps could not be judged.
};

// Looks in turn for lasting slowdowns, for single slow steps, and for what has always been slow.
// `ranks` have a history each.
Slowness ExplainSlowness(const Run& run, const std::vector<const Rank*>& ranks, double last_s);

}  // namespace npud::why
