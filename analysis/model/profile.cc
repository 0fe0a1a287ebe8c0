#include "analysis/model/profile.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "analysis/model/communication_names.h"
#include "common/base/text.h"

namespace npud::analysis {

Name StringPool::Intern(std::string_view text) {
  if (const auto known = ids_.find(text); known != ids_.end()) return known->second;
  const auto name = static_cast<Name>(texts_.size());
  ids_.emplace(texts_.emplace_back(text), name);
  return name;
}

void Profile::ForEachWorkSpan(const std::function<void(const Span&)>& visit) const {
  auto host = platform == Platform::kCpu ? on_host.begin() : on_host.end();
  const auto visit_host_until = [&](Ns time) {
    for (; host != on_host.end() && host->start <= time; ++host) {
      if (host->kind == Kind::kOperator && !NameOf(*host).starts_with("c10d::")) visit(*host);
    }
  };
  for (const Span& span : on_device) {
    visit_host_until(span.start);
    if (span.kind == Kind::kKernel || span.kind == Kind::kCollective ||
        (span.kind == Kind::kCopy && platform == Platform::kGpu))
      visit(span);
  }
  visit_host_until(INT64_MAX);
}

uint32_t Profile::Intern(const Detail& detail) {
  const auto [entry, is_new] = detail_ids.try_emplace(detail, details.size());
  if (is_new) details.push_back(detail);
  return entry->second;
}

void Profile::Finish(const std::vector<std::string>& more_communication) {
  const auto outer_first = [](const auto& a, const auto& b) {
    return a.start != b.start ? a.start < b.start : a.end > b.end;
  };
  SortIfNeeded(on_host, outer_first);
  SortIfNeeded(on_device, outer_first);
  SortIfNeeded(functions, outer_first);
  std::ranges::sort(steps, outer_first);
  std::ranges::sort(core_mhz);
  std::vector<bool> is_classified(names.size());
  communicates.assign(names.size(), false);
  for (const Span& span : platform == Platform::kCpu ? on_host : on_device) {
    if (is_classified[span.name]) continue;
    is_classified[span.name] = true;
    communicates[span.name] = platform == Platform::kCpu
                                  ? IsWaitForCommunication(NameOf(span), more_communication)
                                  : IsCommunication(NameOf(span), more_communication);
  }
  for (Span& span : on_device) {
    // Ascend's fused kernels stay kernels, since the vendor's own step times count them so.
    if (platform == Platform::kGpu && span.kind == Kind::kKernel && Communicates(span))
      span.kind = Kind::kCollective;
    if (span.step != kNoStep) continue;
    // The device may still be at a step's work after the host has left the step.
    span.step = span.launched != 0 ? StepAt(span.launched) : StepAt(span.start, true);
  }
}

void Profile::KeepStep(int32_t step) {
  std::vector<int64_t> known;
  for (const StepRange& range : steps) known.push_back(range.step);
  for (const Span& span : on_device) {
    if (known.empty() || known.back() != span.step) known.push_back(span.step);
  }
  std::erase(known, kNoStep);
  if (std::ranges::count(known, step) == 0) {
    throw Error(path + ": the trace has no step " + std::to_string(step) +
                (known.empty() ? ", and no step marks" : "; its steps are " + FormatRanges(known)));
  }
  for (auto* spans : {&on_host, &functions})
    std::erase_if(*spans, [&](const Span& span) { return StepAt(span.start) != step; });
  std::erase_if(on_device, [&](const Span& span) { return span.step != step; });
  std::erase_if(allocations, [&](const Allocation& each) { return StepAt(each.time) != step; });
  std::erase_if(steps, [&](const StepRange& range) { return range.step != step; });
  KeepReportedStep(step, *this);
}

void KeepReportedStep(int32_t step, RankFacts& facts) {
  std::erase_if(facts.reported_steps, [&](const StepTimes& times) { return times.step != step; });
  const std::string key = "step" + std::to_string(step);
  for (Json* file : {&facts.communication, &facts.matrix})
    *file = file->contains(key) ? Json{{key, (*file)[key]}} : Json::object();
}

int32_t Profile::StepAt(Ns time, bool until_next) const {
  const auto next = std::ranges::upper_bound(steps, time, {}, &StepRange::start);
  return next != steps.begin() && (until_next || time <= next[-1].end) ? next[-1].step : kNoStep;
}

const char* PlatformName(Platform platform) {
  return platform == Platform::kNpu ? "NPU" : platform == Platform::kGpu ? "GPU" : "CPU";
}

bool ContainsAny(std::string_view text, std::initializer_list<std::string_view> parts) {
  const auto same = [](char given, char lower) { return absl::ascii_tolower(given) == lower; };
  return std::ranges::any_of(parts, [&](std::string_view part) {
    return std::search(text.begin(), text.end(), part.begin(), part.end(), same) != text.end();
  });
}

bool StartsWithAny(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) {
    return ContainsAny(text.substr(0, part.size()), {part});
  });
}

const Json& Member(const Json& object, const std::string& key) {
  static const Json absent;
  const auto found = object.find(key);
  return found != object.end() ? *found : absent;
}

double NumberIn(const Json& object, const std::string& key) {
  const Json& value = Member(object, key);
  if (value.is_number()) return value;
  const auto number = ParseNumber(TextIn(object, key));
  return number.ok() ? *number : 0;
}

std::string TextIn(const Json& object, const std::string& key) {
  const Json& value = Member(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

}  // namespace npud::analysis
