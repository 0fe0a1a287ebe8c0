// How long an engine's step may take for its size, learned from the engine's other steps.
#pragma once

#include <span>
#include <vector>

namespace npud {

struct StepSize {
  double prefill_tokens = 0;
  double decode_tokens = 0;
  double attended_tokens = 0;  // For each of those tokens, the length of its sequence.
};

// For each of `sizes`, the most that such a step usually takes; 0 if no step was like it. `seconds`
// has the steps that have ended, which may be fewer.
//
// A step is taken to cost no more than a larger one, and no more than a smaller one in proportion.
// The batch before it counts too, because a host may only now be waiting for that one's results.
std::vector<double> UsualSeconds(std::span<const StepSize> sizes, std::span<const double> seconds);

}  // namespace npud
