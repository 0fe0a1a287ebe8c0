#include "common/api/step_sizes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

namespace npud {
namespace {

// With fewer steps than this, the median stands for a class, and not the lower quartile.
constexpr size_t kLeastStepsForQuartile = 8;

// A step's three numbers, and then those of the step before it.
using Extent = std::array<double, 6>;

Extent ExtentOf(std::span<const StepSize> sizes, size_t index) {
  const StepSize& own = sizes[index];
  const StepSize& before = sizes[index > 0 ? index - 1 : 0];
  return {own.prefill_tokens,    own.decode_tokens,    own.attended_tokens,
          before.prefill_tokens, before.decode_tokens, before.attended_tokens};
}

// Engines run a prefill in other ways than a decode, so neither says anything of the other.
int KindOf(const Extent& extent) { return (extent[0] > 0 ? 1 : 0) + (extent[3] > 0 ? 2 : 0); }

std::array<int, 7> ClassOf(const Extent& extent) {
  std::array<int, 7> key{KindOf(extent)};
  for (size_t i = 0; i < extent.size(); ++i) key[i + 1] = std::ilogb(1 + extent[i]);
  return key;
}

}  // namespace

std::vector<double> UsualSeconds(std::span<const StepSize> sizes, std::span<const double> seconds) {
  std::map<std::array<int, 7>, std::vector<size_t>> classes;
  for (size_t i = 0; i < std::min(sizes.size(), seconds.size()); ++i) {
    classes[ClassOf(ExtentOf(sizes, i))].push_back(i);
  }
  std::vector<double> usual(sizes.size());
  for (auto& [key, steps] : classes) {
    if (steps.size() < 2) continue;
    std::ranges::sort(steps, {}, [&](size_t i) { return seconds[i]; });
    const size_t typical = steps[steps.size() / (steps.size() < kLeastStepsForQuartile ? 2 : 4)];
    const Extent known = ExtentOf(sizes, typical);
    for (size_t i = 0; i < sizes.size(); ++i) {
      const Extent extent = ExtentOf(sizes, i);
      if (KindOf(extent) != key[0]) continue;
      double ratio = 1;
      for (size_t at = 0; at < extent.size(); ++at) {
        ratio = std::max(ratio, extent[at] / std::max(known[at], 0.5));
      }
      const double bound = seconds[typical] * ratio;
      usual[i] = usual[i] > 0 ? std::min(usual[i], bound) : bound;
    }
  }
  return usual;
}

}  // namespace npud
