// Finds the steps of an inference engine that were slow for their size.
#pragma once

#include "analysis/why/episodes.h"

namespace npud::why {

struct SlowBatches {
  Cells cells;
  double usual_s = 0;  // For all of them, by their sizes.
  std::string worst;   // A sentence on the one that lost the most.
};

struct BatchSearch {
  std::vector<SlowBatches> stalls;  // Single steps, the worst first.
  SlowBatches others;               // Those that lost less, together.
  Cells normal;
  Cells unjudged;  // Recent, and like no other step.
};

bool HasBatches(const Rank& rank);
BatchSearch FindSlowBatches(const Rank& rank, const Cells& cells);

}  // namespace npud::why
