#include "analysis/analyses/overall.h"

#include "analysis/analyses/communication.h"
#include "analysis/analyses/operators.h"
#include "analysis/model/interval_union.h"

namespace npud::analysis {
namespace {

enum Category : uint8_t {
  kCube,
  kVector,
  kAttentionForward,
  kAttentionBackward,
  kConvForward,
  kConvBackward,
  kPagedAttention,
  kTensorMove,
  kOther
};

bool IsBackward(std::string_view name) { return ContainsAny(name, {"bwd", "back", "grad"}); }

// For an operator whose kernels all count as its own kind.
std::optional<Category> CategoryOfOperator(const std::string& name, bool on_backward_thread) {
  if (ContainsAny(name, {"flash_attention", "fusion_attention", "flashattn", "xformers_flash",
                         "efficient_attention", "flash2attn"})) {
    return IsBackward(name) ? kAttentionBackward : kAttentionForward;
  }
  if (ContainsAny(name, {"aten::conv"}))
    return on_backward_thread || IsBackward(name) ? kConvBackward : kConvForward;
  if (ContainsAny(name, {"aten::addmm", "aten::bmm", "aten::mm", "aten::matmul"})) return kCube;
  return std::nullopt;
}

Category CategoryOfKernel(const Profile& profile, const Span& kernel) {
  const std::string& name = profile.NameOf(kernel);
  if (profile.platform == Platform::kGpu)
    return ContainsAny(name, {"gemm", "conv", "cutlass", "wgrad", "gemvx", "cijk_"}) ? kCube
                                                                                     : kVector;
  const Detail& detail = profile.DetailOf(kernel);
  const std::string& type = profile.names[detail.type];
  if (!StartsWithAny(profile.names[detail.unit],
                     {"ai_core", "ai_vector", "mix_", "kernel_ai", "kernel_mix"}))
    return kOther;
  if (ContainsAny(type, {"pagedattention"})) return kPagedAttention;
  if (StartsWithAny(name, {"aclnninplacecopy"}) && ContainsAny(name, {"tensormove"}))
    return kTensorMove;
  if (ContainsAny(type, {"flashattention", "fusedinferattention"}))
    return IsBackward(type) ? kAttentionBackward : kAttentionForward;
  if (StartsWithAny(type, {"conv"})) return IsBackward(type) ? kConvBackward : kConvForward;
  return detail.uses_cube || ContainsAny(type, {"matmul"}) ? kCube : kVector;
}

std::map<Category, Total> Categorize(const Profile& profile) {
  std::vector<std::optional<bool>> is_heavy(profile.names.size());
  const Outermost heavy(profile, [&](const Span& span) {
    if (!is_heavy[span.name])
      is_heavy[span.name] = CategoryOfOperator(profile.NameOf(span), false).has_value();
    return (span.kind == Kind::kOperator || span.kind == Kind::kAnnotation) && *is_heavy[span.name];
  });
  const auto category_of = [&](const Span& span) {
    return *CategoryOfOperator(profile.NameOf(span), span.track == profile.backward_track);
  };
  std::map<Category, Total> totals;
  if (profile.platform == Platform::kCpu) {
    for (const Span* span : heavy.spans()) totals[category_of(*span)].Add(span->us());
  }
  std::map<std::pair<Name, uint32_t>, Category> known;
  for (const Span& span : profile.on_device) {
    if (span.kind != Kind::kKernel) continue;
    const auto [entry, is_new] = known.try_emplace({span.name, span.detail});
    if (is_new) entry->second = CategoryOfKernel(profile, span);
    const Category own = entry->second;
    const bool keeps_own = own == kPagedAttention || own == kTensorMove || own == kOther;
    const auto launcher = span.launched == 0 || keeps_own ? std::nullopt : heavy.At(span.launched);
    totals[launcher ? category_of(*heavy.spans()[*launcher]) : own].Add(span.us());
  }
  return totals;
}

// On a GPU, only those that hold up the stream which does most of the computing.
Total Copies(const Profile& profile) {
  std::map<uint16_t, size_t> kernels;
  std::map<uint16_t, Total> copies;
  for (const Span& span : profile.on_device) {
    if (span.kind == Kind::kKernel) ++kernels[span.track];
    if (span.kind == Kind::kCopy)
      copies[profile.platform == Platform::kGpu ? span.track : 0].Add(span.us());
  }
  const auto busiest =
      std::ranges::max_element(kernels, {}, [](auto& each) { return each.second; });
  return copies[profile.platform == Platform::kGpu && busiest != kernels.end() ? busiest->first
                                                                               : 0];
}

// The exposed time in which each group's least delayed plane waits for another rank. A wait that
// follows two RDMA sends is for the transfer itself.
double WaitUs(const Profile& profile) {
  struct Plane {
    std::string latest;  // R for a send, N for a wait, O for any other task.
    std::vector<const Span*> waits;
    double us = 0;
  };
  std::map<Name, std::map<uint16_t, Plane>> groups;
  std::vector<std::pair<Ns, Ns>> computing;
  for (const Span& span : profile.on_device) {
    if (span.kind == Kind::kKernel) {
      if (computing.empty() || computing.back().second < span.start)
        computing.emplace_back(span.start, span.end);
      computing.back().second = std::max(computing.back().second, span.end);
    }
    if (span.kind != Kind::kLinkTask) continue;
    Plane& plane = groups[profile.DetailOf(span).group][span.track];
    const std::string& name = profile.NameOf(span);
    if (name == "Notify_Wait" && !plane.latest.ends_with("RR") && plane.latest != "RRNR") {
      plane.waits.push_back(&span);
      plane.us += span.us();
    }
    plane.latest = plane.latest.substr(plane.latest.size() / 4) + (name == "RDMASend"      ? 'R'
                                                                   : name == "Notify_Wait" ? 'N'
                                                                                           : 'O');
  }
  double us = 0;
  for (const auto& [group, planes] : groups) {
    const Plane& least = std::ranges::min_element(planes, {}, [](const auto& each) {
                           return each.second.us;
                         })->second;
    us += least.us;
    for (const Span* wait : least.waits) {
      auto busy = std::ranges::upper_bound(computing, wait->start, {}, &std::pair<Ns, Ns>::second);
      for (; busy != computing.end() && busy->first < wait->end; ++busy) {
        us -=
            ToMicroseconds(std::min(busy->second, wait->end) - std::max(busy->first, wait->start));
      }
    }
  }
  return us;
}

double CollectiveBandwidth(const Profile& profile, const std::string& transport) {
  Link sum;
  ForEachOperation(profile.communication, [&](auto&, auto& type, auto&, const Json& record) {
    if (type != "collective") return;
    const Link traffic = TrafficOf(record, transport);
    sum.megabytes += traffic.megabytes;
    sum.ms += traffic.ms;
  });
  return sum.bandwidth();
}

}  // namespace

std::vector<Metric> OverallMetrics(const Profile& profile) {
  WorkIntervals work;
  profile.ForEachWorkSpan([&](const Span& span) { work.Add(span); });
  const auto& [all, busy, computing, communication] = work;
  auto parts = Categorize(profile);
  parts.erase(kOther);
  double other = computing.us();
  for (const auto& [category, total] : parts) other -= total.us;
  const auto part = [](const char* key, const char* label, const Total& total) {
    return Metric{key, label, total.us, total.count};
  };
  const auto figure = [](const char* key, const char* label, double value) {
    return Metric{.key = key, .label = label, .value = value, .is_time = false};
  };
  const int64_t memory_bytes = profile.peak_process_bytes.value_or(
      profile.peak_reserved_bytes.value_or(profile.peak_allocated_bytes.value_or(0)));
  return {
      {"e2e", "E2E Time", all.extent_us()},
      {"computing", "Computing Time", computing.us()},
      part("cube", "  Cube and matmul", parts[kCube]),
      part("vector", "  Vector", parts[kVector]),
      part("attention_forward", "  Flash attention, forward", parts[kAttentionForward]),
      part("attention_backward", "  Flash attention, backward", parts[kAttentionBackward]),
      part("conv_forward", "  Conv, forward", parts[kConvForward]),
      part("conv_backward", "  Conv, backward", parts[kConvBackward]),
      part("paged_attention", "  Paged attention", parts[kPagedAttention]),
      part("tensor_move", "  Tensor move (SDMA)", parts[kTensorMove]),
      {"other", "  Other", std::max(other, 0.0)},
      {"communication_not_overlapped", "Uncovered Communication Time", busy.us() - computing.us()},
      {"wait", "  Wait", WaitUs(profile)},
      {"free", "Free Time", all.extent_us() - busy.us()},
      part("copies", "  Copies (SDMA)", Copies(profile)),
      figure("memory_gb", "Mem Usage (GB)", static_cast<double>(memory_bytes) / 0x1p30),
      figure("rdma_gb_s", "RDMA Bandwidth (GB/s)", CollectiveBandwidth(profile, "RDMA")),
      figure("sdma_gb_s", "SDMA Bandwidth (GB/s)", CollectiveBandwidth(profile, "SDMA"))};
}

}  // namespace npud::analysis
