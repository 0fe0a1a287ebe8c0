#include "analysis/analyses/breakdown.h"

namespace npud::analysis {
namespace {

// When the host asked for each piece of work, and how long the work took.
using Work = std::vector<std::pair<Ns, double>>;

Totals ModuleTotals(const Profile& profile, Work work) {
  constexpr size_t kMaxModuleDepth = 64;
  std::ranges::sort(work);
  for (size_t i = 1; i < work.size(); ++i) work[i].second += work[i - 1].second;
  const auto before = [&](Ns time) {
    const auto next = std::ranges::lower_bound(work, std::pair(time, -1.0));
    return next == work.begin() ? 0 : (next - 1)->second;
  };
  Totals totals;
  std::map<uint16_t, std::vector<std::pair<Ns, Totals::iterator>>> open_on_track;
  for (const Span& span : profile.on_host) {
    if (span.kind != Kind::kModule) continue;
    auto& open = open_on_track[span.track];
    while (!open.empty() && open.back().first <= span.start) open.pop_back();
    if (open.size() == kMaxModuleDepth) continue;
    const std::string& label = profile.NameOf(span);
    const std::string name = label.substr(label.rfind(' ') + 1);
    const double us = before(span.end) - before(span.start);
    if (!open.empty()) open.back().second->second.self_us -= us;
    open.emplace_back(
        span.end,
        totals.try_emplace(open.empty() ? name : open.back().second->first + "/" + name).first);
    open.back().second->second.Add(us);
  }
  return totals;
}

std::string KernelKey(const Profile& profile, const Span& kernel) {
  const Detail& detail = profile.DetailOf(kernel);
  return detail.type == 0 ? profile.NameOf(kernel)
                          : profile.names[detail.type] + " " + profile.names[detail.shape];
}

}  // namespace

Breakdown::Breakdown(const Profile& profile)
    : platform(profile.platform),
      step_count(profile.steps.size()),
      has_process_memory(profile.peak_process_bytes),
      has_clock_jump(profile.has_clock_jump),
      notes(profile.notes),
      overall(OverallMetrics(profile)),
      host_calls(OperatorTotals(profile)) {
  const Outermost outermost = Outermost::Operators(profile);
  Work work;
  for (const Span* span : outermost.spans()) {
    calls.push_back({profile.NameOf(*span), profile.names[profile.DetailOf(*span).shape],
                     platform == Platform::kCpu ? span->us() : 0});
    if (platform == Platform::kCpu) work.emplace_back(span->start, span->us());
  }
  std::string collective;
  for (const Span& span : profile.on_device) {
    if (span.kind == Kind::kCollective)
      communication[collective = CollectiveType(profile.NameOf(span))].Add(span.us());
    if (span.kind == Kind::kLinkTask)
      communication[collective + " / " + profile.NameOf(span)].Add(span.us());
    if (span.kind == Kind::kKernel) kernels[KernelKey(profile, span)].Add(span.us());
    if (span.launched == 0 || span.kind == Kind::kCollective) continue;
    work.emplace_back(span.launched, span.us());
    if (const auto call = outermost.At(span.launched)) calls[*call].us += span.us();
  }
  for (const Call& call : calls) operators[call.name].Add(call.us);
  for (const Allocation& allocation : profile.allocations) {
    const auto call = outermost.At(allocation.time);
    memory[call ? calls[*call].name : "(outside any operator)"].Add(
        static_cast<double>(allocation.bytes));
  }
  modules = ModuleTotals(profile, std::move(work));
}

}  // namespace npud::analysis
