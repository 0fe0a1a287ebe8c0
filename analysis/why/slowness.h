// Explains the time that a job has lost while it made steps.
#pragma once

#include "analysis/why/episodes.h"

namespace npud::why {

struct Slowness {
  std::vector<Finding> findings;
  std::vector<std::string> notes;
  bool is_judged = false;  // There were enough steps.
  double step_s = 0;       // The mean of the recent ones.
  StepSet steps;           // The recent ones.
};

// Looks in turn for lasting slowdowns, for single slow steps, and for what has always been slow.
// `ranks` have a history each.
Slowness ExplainSlowness(const Run& run, const std::vector<const Rank*>& ranks, double last_s);

}  // namespace npud::why
