// Joins the answers for the parts of one job, each of which has one role and one group.
#pragma once

#include "analysis/why/why.h"

namespace npud::why {

// `parts` is not empty.
Answer JoinParts(std::vector<Answer> parts);

}  // namespace npud::why
