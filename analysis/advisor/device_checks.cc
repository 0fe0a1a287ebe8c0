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
  return Advice{all.us,
                absl::StrFormat("%d kernels run there, the longest for %.0f us; %s takes the most",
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
  return Advice{lost.us, absl::StrFormat("%d kernels run at down to %.0f MHz, of %.0f", lost.count,
                                         lowest, nominal)};
}

std::optional<Advice> CheckExposedCommunication(const Subject& subject) {
  constexpr double kLeastExposedShare = 0.15;
  const double us = subject.rank.Sum(&StepTimes::exposed);
  const double total_us = subject.rank.total_us();
  if (us <= kLeastExposedShare * total_us) return std::nullopt;
  return Advice{us,
                absl::StrFormat("for %.0f%% of the time, nothing computes beside the communication",
                                100 * us / total_us),
                kLeastExposedShare * total_us,
                subject.rank.uses_p2p ? "In a pipeline this includes the bubble. More "
                                        "micro-batches or an interleaved schedule shrink that."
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
    absl::StrAppendFormat(&advice.evidence, "%s%d of %d %s operations move less than %.0f MB",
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
  return Advice{odd.us,
                absl::StrFormat("%d SDMA transfers are no multiple of 512 bytes, such as one of %d",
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
  return Advice{lost.us,
                absl::StrFormat("%d operations have under 14.4 GB/s of SDMA while a matmul runs",
                                lost.count)};
}

}  // namespace

std::vector<Check> DeviceChecks() {
  return {
      {"ai_cpu", "computation", "Operators on the AI CPU",
       "Give them a data type that the AI Core has, such as int32 or float32 for int64 or float64, "
       "or use an equivalent operator.",
       CheckAiCpu},
      {"frequency_drop", "computation", "The AI Core's clock drops",
       "Check the card's temperature and power with npu-smi info, and its cooling.",
       CheckFrequency},
      {"exposed_communication", "communication", "Communication that nothing overlaps",
       "Overlap it with computing (overlap_grad_reduce, prefetch, asynchronous collectives), or "
       "communicate less. Check the links if it is new.",
       CheckExposedCommunication},
      {"small_packets", "communication", "Small messages",
       "Send fewer and larger ones: larger gradient buckets, gradient accumulation, or a lower "
       "ZeRO stage.",
       CheckSmallPackets},
      {"byte_alignment", "communication", "Transfers that are not aligned",
       "Pad communicated tensors so that each rank's part is a multiple of 512 bytes.",
       CheckAlignment},
      {"bandwidth_contention", "communication", "Matmuls and transfers compete for memory",
       "Time the job with and without overlapping them, and keep the faster.", CheckContention}};
}

}  // namespace npud::analysis
