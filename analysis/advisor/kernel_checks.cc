// Checks of how well Ascend kernels use their cores.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <set>

#include "analysis/advisor/checks.h"
#include "analysis/analyses/operators.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

constexpr double kLeastKernelShare = 0.01;  // Of the time.
// A device that is still free this long after a kernel is waiting for its host.
constexpr Ns kHostBoundGap = 10'000;
constexpr size_t kLongestRun = 10;
constexpr int64_t kLeastRunCount = 6;

bool IsOnCores(const Profile& profile, const Span& span) {
  return span.kind == Kind::kKernel && !profile.Communicates(span) &&
         profile.counters.contains(span.detail) &&
         StartsWithAny(profile.names[profile.DetailOf(span).unit],
                       {"ai_core", "ai_vector", "mix_"});
}

std::string TypeAndShape(const Profile& profile, const Detail& detail) {
  std::string text = profile.names[detail.type] + " " + profile.names[detail.shape];
  std::erase(text, '"');
  return Trim(text);
}

std::optional<Advice> AdviseOfLargest(const Subject& subject, const Totals& losses,
                                      const char* what) {
  Total all;
  for (const auto& [name, total] : losses) all += total;
  if (all.us <= kLeastKernelShare * subject.rank.total_us()) return std::nullopt;
  const auto [name, total] = Largest(losses, 1)[0];
  return Advice{all.us, absl::StrFormat("%d %s; the largest loss, %.1f ms, is in %s", all.count,
                                        what, total.us / 1000, name)};
}

// `efficiency_of` gives a kernel's speed over what it could reach, or 0 to pass it over. A kernel
// after which the device waits for its host does not count, since a faster one would gain nothing.
std::optional<Advice> CheckEfficiency(const Subject& subject, const char* what,
                                      auto efficiency_of) {
  const Profile& profile = subject.profile;
  Totals losses;
  for (const Span& span : profile.on_device) {
    if (!IsOnCores(profile, span)) continue;
    const Detail& detail = profile.DetailOf(span);
    const double efficiency = efficiency_of(detail, profile.counters.at(span.detail));
    const bool holds_up =
        subject.free.UsWithin(span.end, span.end + kHostBoundGap) < ToMicroseconds(kHostBoundGap);
    if (efficiency > 0 && efficiency < 1 && holds_up)
      losses[TypeAndShape(profile, detail)].Add(span.us() * (1 - efficiency));
  }
  return AdviseOfLargest(subject, losses, what);
}

// The divisors are the shares from which the vendor takes a unit to be the kernel's limit.

std::optional<Advice> CheckCube(const Subject& subject) {
  return CheckEfficiency(subject,
                         "matmuls use neither the cube unit nor its memory bandwidth fully",
                         [&](const Detail& detail, const KernelCounters& use) {
                           return ContainsAny(subject.profile.names[detail.type], {"matmul"})
                                      ? std::max(use.cube_mac / 0.8, use.cube_load / 0.95)
                                      : 0;
                         });
}

std::optional<Advice> CheckAttention(const Subject& subject) {
  return CheckEfficiency(subject, "attention kernels do not use any hardware unit fully",
                         [&](const Detail& detail, const KernelCounters& use) {
                           return ContainsAny(subject.profile.names[detail.type], {"attention"})
                                      ? std::max({use.cube_mac / 0.8, use.cube_load / 0.8,
                                                  use.cube_store / 0.75, use.vector / 0.75})
                                      : 0;
                         });
}

std::optional<Advice> CheckVector(const Subject& subject) {
  return CheckEfficiency(
      subject, "vector kernels do not use any hardware unit fully",
      [&](const Detail& detail, const KernelCounters& use) {
        if (detail.uses_cube || ContainsAny(subject.profile.names[detail.type], {"attention"}))
          return 0.0;
        return std::max(std::max({use.vector, use.vector_load, use.vector_store}) / 0.7,
                        (use.vector + use.vector_load + use.vector_store) / 0.9);
      });
}

std::optional<Advice> CheckBlocks(const Subject& subject) {
  const Profile& profile = subject.profile;
  return CheckEfficiency(
      subject, "kernels leave cores idle in their last round of blocks",
      [&](const Detail& detail, const KernelCounters& use) {
        const int64_t cores = detail.uses_cube || profile.vector_cores == 0 ? profile.cube_cores
                                                                            : profile.vector_cores;
        if (cores <= 0 || use.blocks <= 0 || use.blocks > INT32_MAX) return 0.0;
        const int64_t rounds = (use.blocks + cores - 1) / cores;
        return static_cast<double>(use.blocks) / static_cast<double>(rounds * cores);
      });
}

// In eager mode every kernel is dynamic. That costs time only while new shapes keep coming.
std::optional<Advice> CheckDynamicShapes(const Subject& subject) {
  const Profile& profile = subject.profile;
  std::set<uint32_t> seen;
  std::optional<int32_t> first_step;
  Ns busy_until = INT64_MIN;
  Totals losses;
  for (const Span& span : profile.on_device) {
    if (span.kind != Kind::kKernel) continue;
    if (!first_step) first_step = span.step;
    const bool is_new = seen.insert(span.detail).second && span.step != *first_step;
    if (is_new && IsOnCores(profile, span) && profile.counters.at(span.detail).is_dynamic &&
        span.start > busy_until)
      losses[profile.names[profile.DetailOf(span).type]].Add(
          subject.free.UsWithin(busy_until, span.start));
    busy_until = std::max(busy_until, span.end);
  }
  return AdviseOfLargest(
      subject, losses,
      "kernels have a shape that no earlier step had, and the device waits for them");
}

// As one kernel, a run of vector kernels would have no gaps, and would load and store its data
// once.
std::optional<Advice> CheckFusibleRuns(const Subject& subject) {
  const Profile& profile = subject.profile;
  Totals losses;
  std::vector<const Span*> run;
  const auto end_run = [&] {
    const std::vector<const Span*> kernels = std::exchange(run, {});
    if (kernels.size() < 2) return;
    double busy_us = 0;
    double transfer_us = 0;
    std::vector<std::string> types;
    for (const Span* span : kernels) {
      const KernelCounters& use = profile.counters.at(span->detail);
      busy_us += span->us();
      transfer_us += span->us() * std::min(use.vector_load + use.vector_store, 1.0);
      types.push_back(profile.names[profile.DetailOf(*span).type]);
    }
    const double gaps_us = subject.free.UsWithin(kernels[0]->start, kernels.back()->end);
    const double saved_share = 1 - 1 / static_cast<double>(kernels.size());
    if (busy_us < 0.4 * (busy_us + gaps_us) || transfer_us > 0.8 * busy_us)
      losses[Join(types, ", ")].Add(gaps_us + saved_share * transfer_us);
  };
  for (const Span& span : profile.on_device) {
    if (span.kind != Kind::kKernel && span.kind != Kind::kCollective) continue;
    const bool is_vector = IsOnCores(profile, span) && !profile.DetailOf(span).uses_cube;
    if (!is_vector || run.size() == kLongestRun || (!run.empty() && run[0]->step != span.step))
      end_run();
    if (is_vector) run.push_back(&span);
  }
  end_run();
  std::erase_if(losses, [](const auto& each) { return each.second.count < kLeastRunCount; });
  return AdviseOfLargest(subject, losses,
                         "sequences of vector kernels mostly wait for the host or move data");
}

}  // namespace

std::vector<Check> KernelChecks() {
  return {{"cube_efficiency", "computation", "Matmuls with low use of the cube unit",
           "Pad the hidden size or the vocabulary so that the inner dimensions are multiples of "
           "256, or use a larger batch.",
           CheckCube},
          {"attention_efficiency", "computation", "Attention kernels with low use of the AI Core",
           "Make the head size and the sequence length multiples of 128.", CheckAttention},
          {"vector_efficiency", "computation", "Vector kernels with low use of the AI Core",
           "Use larger, contiguous tensors, or a fused operator.", CheckVector},
          {"block_dim", "computation", "Kernels that leave cores idle",
           "Choose shapes that split into a multiple of the number of cores.", CheckBlocks},
          {"dynamic_shapes", "computation", "Shapes that keep changing",
           "Pad inputs to a few fixed shapes, so that the operator caches can be reused.",
           CheckDynamicShapes},
          {"fusible_sequence", "schedule", "Sequences of kernels that could be fused",
           "Use a fused operator for that code, or compile it as a graph.", CheckFusibleRuns}};
}

}  // namespace npud::analysis
