#include "analysis/analyses/operators.h"

#include <algorithm>

#include "common/base/text.h"

namespace npud::analysis {
namespace {

Totals Named(const std::vector<Total>& by_name, const StringPool& names) {
  Totals totals;
  for (Name name = 0; name < by_name.size(); ++name) {
    if (by_name[name].count > 0) totals[names[name]] = by_name[name];
  }
  return totals;
}

}  // namespace

Totals OperatorTotals(const Profile& profile) {
  std::vector<Total> by_name(profile.names.size());
  std::map<uint16_t, std::vector<const Span*>> open_on_track;
  for (const Span& span : profile.on_host) {
    if (span.kind != Kind::kOperator) continue;
    std::vector<const Span*>& open = open_on_track[span.track];
    while (!open.empty() && open.back()->end <= span.start) open.pop_back();
    if (!open.empty())
      by_name[open.back()->name].self_us -=
          ToMicroseconds(std::min(span.end, open.back()->end) - span.start);
    by_name[span.name].Add(span.us());
    open.push_back(&span);
  }
  return Named(by_name, profile.names);
}

Totals KernelTotals(const Profile& profile) {
  std::vector<Total> by_name(profile.names.size());
  for (const Span& span : profile.on_device) {
    if (span.kind == Kind::kKernel) by_name[span.name].Add(span.us());
  }
  return Named(by_name, profile.names);
}

std::vector<std::pair<std::string, Total>> Largest(const Totals& totals, size_t most) {
  std::vector<std::pair<std::string, Total>> sorted(totals.begin(), totals.end());
  std::ranges::stable_sort(sorted, {}, [](const auto& each) { return -each.second.self_us; });
  sorted.resize(std::min(sorted.size(), most));
  return sorted;
}

Outermost::Outermost(const Profile& profile, const std::function<bool(const Span&)>& wanted) {
  std::map<uint16_t, Ns> busy_until;
  for (const Span& span : profile.on_host) {
    Ns& until = busy_until.try_emplace(span.track, INT64_MIN).first->second;
    if (span.start < until || !wanted(span)) continue;
    until = span.end;
    spans_.push_back(&span);
  }
}

// Ascend files a job's own ranges as operators, and those have no namespace.
Outermost Outermost::Operators(const Profile& profile) {
  Outermost namespaced(profile, [&](const Span& span) {
    return span.kind == Kind::kOperator && profile.NameOf(span).find("::") != std::string::npos;
  });
  if (!namespaced.spans_.empty()) return namespaced;
  return {profile, [](const Span& span) { return span.kind == Kind::kOperator; }};
}

std::optional<size_t> Outermost::At(Ns time) const {
  constexpr size_t kMaxThreads = 16;
  const size_t after = std::ranges::upper_bound(spans_, time, {}, &Span::start) - spans_.begin();
  for (size_t back = 1; back <= std::min(after, kMaxThreads); ++back) {
    if (spans_[after - back]->end >= time) return after - back;
  }
  return std::nullopt;
}

std::string CollectiveType(const std::string& name) {
  if (const size_t colon = name.find(':'); colon < 5) return FoldWord(name.substr(colon + 1));
  const std::vector<std::string> parts = SplitList(name.substr(0, name.find('(')), '_');
  return parts.size() > 1 ? Lower(parts[1]) : name;
}

}  // namespace npud::analysis
