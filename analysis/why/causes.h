// Names the cause of a rank's own extra time, and has the words for each cause.
#pragma once

#include "analysis/why/comparison.h"

namespace npud::why {

struct Diagnosis : Finding {
  bool is_usual_work = false;  // The time is in the model, or in code that usually takes time.
};

// Fills in the cause, `where`, the evidence and the flames. The cause is kUnknown unless one
// explains most of the time.
Diagnosis Diagnose(const Comparison& comparison, const Excess& excess);

// Where a helper process or thread works while the stepping thread waits for it, or nothing.
std::vector<std::string> WhereHelpersWork(const Stacks& stacks, const Tally& actual,
                                          const Tally& usual);

// Whether it is the job's ordinary work, which may take longer for good reasons.
bool IsOrdinaryWork(Cause cause);
// What follows "lost 3 s", as in "in the data loader".
const char* PhraseFor(Cause cause);
const char* RemedyFor(Cause cause);

}  // namespace npud::why
