#include "analysis/model/communication_names.h"

#include <absl/strings/ascii.h>

#include <algorithm>

namespace npud::analysis {
namespace {

constexpr std::string_view kCollectiveParts[] = {
    // PyTorch's symmetric memory, FlashInfer, MSCCL++, and Ascend's MC2 such as MatmulAllReduce.
    "allreduce", "allgather", "reducescatter", "alltoall",
    // vLLM and SGLang.
    "crossdevicereduce",
    // Signals between ranks: symmetric memory, NVSHMEM and Ascend.
    "waitsignalkernel", "putsignalkernel", "symmetricmemory::barrier", "nvshmem",
    "distributebarrier"};
constexpr std::string_view kExpertParts[] = {
    // DeepEP, as deep_ep:: or DeepSeek's own dpsk::ep::. Its namespace "layout" only computes.
    "ep::intranode", "ep::internode",
    // Ascend.
    "moedistributedispatch", "moedistributecombine", "dispatchffncombine", "dispatchgmmcombine",
    "moedispatchnormal", "moecombinenormal", "notifydispatch", "fuseddeepmoe"};
constexpr std::string_view kLibraryPrefixes[] = {"nccl", "rccl", "msccl", "lccl", "lcoc"};
constexpr std::string_view kOperatorParts[] = {"c10dfunctional::", "c10dfunctionalautograd::"};

std::string Folded(std::string_view name) {
  std::string folded;
  for (const char each : name) {
    if (each != '_') folded += absl::ascii_tolower(each);
  }
  return folded;
}

// A kernel's parameters may have any type, so they do not count.
std::string FoldedWithoutParameters(std::string_view name) {
  constexpr std::string_view kAnonymous = "(anonymous namespace)";
  size_t end = name.find('(');
  while (end != std::string_view::npos && name.substr(end).starts_with(kAnonymous))
    end = name.find('(', end + 1);
  return Folded(name.substr(0, end));
}

bool HasAny(const std::string& folded, const auto& parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) {
    const std::string wanted = Folded(part);
    return !wanted.empty() && folded.find(wanted) != std::string::npos;
  });
}

}  // namespace

bool IsCommunication(std::string_view name, const std::vector<std::string>& more) {
  if (HasAny(Folded(name), more)) return true;
  const std::string folded = FoldedWithoutParameters(name);
  // Inductor names a kernel after the operators around it too, collectives among them.
  if (folded.starts_with("triton")) return false;
  return HasAny(folded, kCollectiveParts) || HasAny(folded, kExpertParts) ||
         std::ranges::any_of(kLibraryPrefixes,
                             [&](std::string_view each) { return folded.starts_with(each); });
}

bool IsWaitForCommunication(std::string_view name, const std::vector<std::string>& more) {
  const std::string folded = Folded(name);
  return HasAny(folded, more) || HasAny(folded, kOperatorParts);
}

bool IsExpertExchange(std::string_view name) {
  return HasAny(FoldedWithoutParameters(name), kExpertParts);
}

}  // namespace npud::analysis
