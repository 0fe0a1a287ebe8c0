#include <absl/strings/str_format.h>

#include "analysis/advisor/checks.h"
#include "analysis/analyses/communication.h"
#include "analysis/analyses/operators.h"

namespace npud::analysis {
namespace {

std::optional<Advice> CheckAiCpu(const Subject& subject) {
  const Profile& profile = subject.profile;
  Totals kernels;
  Total all;
  double longest = 0;
  const auto is_on_ai_cpu = [&](const Span& span) {
    return ContainsAny(profile.names[profile.DetailOf(span).unit], {"ai_cpu", "aicpu"});
  };
  Intervals other_work;
  for (const Span& span : profile.on_device) {
    if (span.kind == Kind::kKernel && !is_on_ai_cpu(span)) other_work.Add(span.start, span.end);
  }
  for (const Span& span : profile.on_device) {
    const Detail& detail = profile.DetailOf(span);
    // HCCL's own kernels belong there.
    if (span.kind != Kind::kKernel || !is_on_ai_cpu(span) ||
        profile.NameOf(span).ends_with("AicpuKernel"))
      continue;
    const double us = span.us() - other_work.UsWithin(span.start, span.end);
    kernels[profile.names[detail.type != 0 ? detail.type : span.name]].Add(us);
    all.Add(us);
    longest = std::max(longest, us);
  }
  if (longest <= 20) return std::nullopt;
  return Advice{all.us, absl::StrFormat("%d kernels run on the AI CPU, and the longest takes %.0f "
                                        "us; %s takes the most time in total",
                                        all.count, longest, Largest(kernels, 1)[0].first)};
}

std::optional<Advice> CheckFrequency(const Subject& subject) {
  const auto& samples = subject.profile.core_mhz;
  double nominal = 0;
  for (const auto& [time, mhz] : samples) nominal = std::max(nominal, mhz);
  Total lost;
  double lowest = nominal;
  for (const Span& span : subject.profile.on_device) {
    if (span.kind != Kind::kKernel || nominal <= 0) continue;
    auto sample = std::ranges::upper_bound(samples, span.start, {}, &std::pair<Ns, double>::first);
    if (sample != samples.begin()) --sample;
    double sum = sample->second;
    int count = 1;
    for (; ++sample != samples.end() && sample->first < span.end && count < 100; ++count)
      sum += sample->second;
    const double mean = sum / count;
    if (mean > 0.95 * nominal || mean <= 0) continue;
    lost.Add(span.us() * (1 - mean / nominal));
    lowest = std::min(lowest, mean);
  }
  if (lost.count == 0) return std::nullopt;
  return Advice{
      lost.us,
      absl::StrFormat(
          "%d kernels run at a reduced clock frequency, as low as %.0f MHz instead of %.0f MHz",
          lost.count, lowest, nominal)};
}

std::optional<Advice> CheckExposedCommunication(const Subject& subject) {
  constexpr double kLeastExposedShare = 0.15;
  const double us = subject.rank.Sum(&StepTimes::exposed);
  const double total_us = subject.rank.total_us();
  if (us <= kLeastExposedShare * total_us) return std::nullopt;
  return Advice{
      us,
      absl::StrFormat("for %.0f%% of the time, the rank communicates and does not compute",
                      100 * us / total_us),
      kLeastExposedShare * total_us,
      subject.rank.uses_p2p ? "In a pipeline, this time includes the pipeline bubble. To reduce "
                              "the bubble, use more micro-batches or an interleaved schedule."
                            : nullptr};
}

std::optional<Advice> CheckSmallPackets(const Subject& subject) {
  Advice advice;
  for (const auto& [name, megabytes] : {std::pair("SDMA", 16.0), std::pair("RDMA", 1.0)}) {
    Total small;
    int64_t count = 0;
    ForEachOperation(subject.rank.communication, [&, transport = name, least = megabytes](
                                                     auto&, auto&, auto&, const Json& record) {
      const Link traffic = TrafficOf(record, transport);
      count += static_cast<int64_t>(traffic.megabytes > 0);
      if (traffic.megabytes > 0 && traffic.megabytes < least) small.Add(traffic.ms * 1000);
    });
    if (small.count * 5 <= count) continue;
    advice.stake_us += small.us;
    absl::StrAppendFormat(&advice.evidence, "%s%d of %d %s operations transfer less than %.0f MB",
                          advice.evidence.empty() ? "" : "; ", small.count, count, name, megabytes);
  }
  return advice.evidence.empty() ? std::nullopt : std::optional(advice);
}

std::optional<Advice> CheckAlignment(const Subject& subject) {
  const Profile& profile = subject.profile;
  Total odd;
  int64_t example = 0;
  for (const Span& span : profile.on_device) {
    const Detail& detail = profile.DetailOf(span);
    if (span.kind != Kind::kLinkTask || detail.bytes <= 512 || detail.bytes % 512 == 0) continue;
    if (profile.names[detail.type] != "SDMA" || profile.names[detail.unit] == "ON_CHIP") continue;
    odd.Add(span.us());
    example = detail.bytes;
  }
  if (odd.count == 0) return std::nullopt;
  return Advice{
      odd.us,
      absl::StrFormat(
          "%d SDMA transfers have a size that is not a multiple of 512 bytes, for example %d bytes",
          odd.count, example)};
}

std::optional<Advice> CheckContention(const Subject& subject) {
  constexpr double kFullBandwidth = 18;
  const Profile& profile = subject.profile;
  std::vector<std::pair<double, double>> matmuls;  // Starts, and the latest end so far.
  for (const Span& span : profile.on_device) {
    if (span.kind != Kind::kKernel || !ContainsAny(profile.NameOf(span), {"matmul"})) continue;
    matmuls.emplace_back(
        ToMicroseconds(span.start),
        std::max(ToMicroseconds(span.end), matmuls.empty() ? 0 : matmuls.back().second));
  }
  Total lost;
  ForEachOperation(subject.rank.communication, [&](auto&, auto&, auto&, const Json& record) {
    const Link traffic = TrafficOf(record, "SDMA");
    const Json& times = Member(record, "Communication Time Info");
    const double start = NumberIn(times, "Start Timestamp(us)");
    const auto matmul =
        std::ranges::upper_bound(matmuls, start, {}, [](auto& m) { return m.second; });
    const bool overlaps = matmul != matmuls.end() &&
                          matmul->first < start + NumberIn(times, "Elapse Time(ms)") * 1000;
    if (overlaps && traffic.ms > 0 && traffic.bandwidth() < 0.8 * kFullBandwidth)
      lost.Add((traffic.ms - traffic.megabytes / kFullBandwidth) * 1000);
  });
  if (lost.count == 0) return std::nullopt;
  return Advice{
      lost.us,
      absl::StrFormat("%d operations have an SDMA bandwidth below 14.4 GB/s while a matmul runs",
                      lost.count)};
}

}  // namespace

std::vector<Check> DeviceChecks() {
  return {
      {"ai_cpu", "computation", "Operators on the AI CPU",
       "Use a data type that the AI Core supports, such as int32 instead of int64 or float32 "
       "instead of float64. Alternatively, use an equivalent operator.",
       CheckAiCpu},
      {"frequency_drop", "computation", "The AI Core clock frequency drops",
       "Check the temperature and power of the device with 'npu-smi info'. Also check its cooling.",
       CheckFrequency},
      {"exposed_communication", "communication", "Communication does not overlap with computing",
       "Overlap communication with computing (overlap_grad_reduce, prefetch, asynchronous "
       "collectives), or communicate less. If this problem is new, check the links.",
       CheckExposedCommunication},
      {"small_packets", "communication", "Small messages",
       "Send fewer and larger messages: use larger gradient buckets, gradient accumulation, or a "
       "lower ZeRO stage.",
       CheckSmallPackets},
      {"byte_alignment", "communication", "Transfers that are not aligned",
       "Pad communicated tensors so that each rank's part is a multiple of 512 bytes.",
       CheckAlignment},
      {"bandwidth_contention", "communication",
       "Matmuls and transfers compete for memory bandwidth",
       "Measure the job with and without overlap of matmuls and transfers, and keep the faster "
       "setting.",
       CheckContention}};
}

}  // namespace npud::analysis
