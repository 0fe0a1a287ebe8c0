// Finds the steps of an inference engine that were slow for their size.
#pragma once

#include "analysis/why/episodes.h"

namespace npud::why {

bool HasBatches(const Rank& rank);

}  // namespace npud::why
