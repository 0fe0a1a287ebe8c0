#include "analysis/model/profile.h"

#include <algorithm>

#include "common/base/text.h"

namespace npud::analysis {
namespace {

bool SameLetter(char given, char lower) {
  return (given >= 'A' && given <= 'Z' ? given + ('a' - 'A') : given) == lower;
}

}  // namespace

Name Names::Intern(std::string_view text) {
  if (const auto known = ids_.find(text); known != ids_.end()) return known->second;
  const auto name = static_cast<Name>(texts_.size());
  ids_.emplace(texts_.emplace_back(text), name);
  return name;
}

bool Profile::IsWork(const Span& span) const {
  if (span.kind == Kind::kOperator) {
    return platform == Platform::kCpu && !NameOf(span).starts_with("c10d::");
  }
  return span.kind == Kind::kKernel || span.kind == Kind::kCollective ||
         (span.kind == Kind::kCopy && platform == Platform::kGpu);
}

uint32_t Profile::Intern(const Detail& detail) {
  const auto [entry, is_new] = detail_ids.try_emplace(detail, details.size());
  if (is_new) details.push_back(detail);
  return entry->second;
}

void Profile::Finish() {
  const auto outer_first = [](const auto& a, const auto& b) {
    return a.start != b.start ? a.start < b.start : a.end > b.end;
  };
  SortIfNeeded(on_host, outer_first);
  SortIfNeeded(on_device, outer_first);
  std::sort(steps.begin(), steps.end(), outer_first);
  std::sort(core_mhz.begin(), core_mhz.end());
  for (Span& span : on_device) {
    if (span.step != kNoStep) continue;
    const Ns asked = span.launched != 0 ? span.launched : span.start;
    const auto next =
        std::upper_bound(steps.begin(), steps.end(), asked,
                         [](Ns time, const StepRange& step) { return time < step.start; });
    // The device may still be at a step's work after the host has left the step.
    if (next != steps.begin() && (span.launched == 0 || asked <= (next - 1)->end))
      span.step = (next - 1)->step;
  }
}

const char* PlatformName(Platform platform) {
  return platform == Platform::kNpu ? "NPU" : platform == Platform::kGpu ? "GPU" : "CPU";
}

bool ContainsAny(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::any_of(parts.begin(), parts.end(), [&](std::string_view part) {
    return std::search(text.begin(), text.end(), part.begin(), part.end(), SameLetter) !=
           text.end();
  });
}

bool StartsWithAny(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::any_of(parts.begin(), parts.end(), [&](std::string_view part) {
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
