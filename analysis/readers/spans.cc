#include "analysis/readers/readers.h"
#include "common/api/wording.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

constexpr Ns kMinute = 60'000'000'000;

// A collective that hangs may outlast the rest of a trace, but not by hours.
void DropEndlessSpans(Profile& profile) {
  Ns last_start = 0;
  for (const auto* spans : {&profile.on_host, &profile.on_device})
    last_start = spans->empty() ? last_start : std::max(last_start, spans->back().start);
  const auto is_endless = [&](const Span& span) { return span.end - 180 * kMinute > last_start; };
  const size_t count =
      std::erase_if(profile.on_host, is_endless) + std::erase_if(profile.on_device, is_endless);
  if (count > 0) {
    profile.notes.push_back("skipped " + Counted(static_cast<int64_t>(count), "event") +
                            " with an impossible duration");
  }
}

// An idle device does not keep a launched kernel waiting for a minute.
void DropStrayKernels(Profile& profile) {
  std::optional<Ns> busy_until;
  int64_t count = 0;
  for (Span& span : profile.on_device) {
    if (busy_until && span.launched != 0 &&
        span.start - kMinute > std::max(*busy_until, span.launched)) {
      span.end = INT64_MIN;
      ++count;
    }
    busy_until = std::max(busy_until.value_or(span.end), span.end);
  }
  if (count == 0) return;
  std::erase_if(profile.on_device, [](const Span& span) { return span.end == INT64_MIN; });
  profile.notes.push_back("skipped " + Counted(count, "kernel") + " with an impossible start time");
}

// A stream runs one kernel at a time, though those of a graph may be shown to overlap.
void CutOverrunningKernels(Profile& profile) {
  constexpr Ns kLeastOverrun = 10'000'000;
  const Ns last_end = profile.on_device.back().end;
  std::map<uint16_t, Span*> overrunning;
  int64_t count = 0;
  for (Span& span : profile.on_device) {
    if (const auto earlier = overrunning.extract(span.track)) {
      earlier.mapped()->end = span.start;
      ++count;
    }
    if (span.end > last_end + kLeastOverrun) overrunning[span.track] = &span;
  }
  if (count > 0) {
    profile.notes.push_back(
        "shortened " + Counted(count, "kernel") +
        " with an impossible duration; each now ends at the next kernel of the same stream");
  }
}

}  // namespace

void AddHostSpan(Span span, Profile& profile) {
  constexpr std::string_view kStepPrefix = "ProfilerStep#";
  const std::string& name = profile.NameOf(span);
  if (name.starts_with(kStepPrefix)) {
    const auto step = ParseInteger(name.substr(kStepPrefix.size()));
    if (step.ok() && *step >= 0 && *step <= INT32_MAX) {
      profile.stepping_track = span.track;
      return profile.steps.push_back({static_cast<int32_t>(*step), span.start, span.end});
    }
  }
  if (name.starts_with("gloo:") || name.starts_with("mpi:")) {
    span.kind = Kind::kCollective;
    return profile.on_device.push_back(span);
  }
  // Ascend, and Kineto before 2022, file ranges as operators.
  if (span.kind == Kind::kOperator &&
      (name.find('#') != std::string::npos || name.starts_with("DistributedDataParallel"))) {
    span.kind = Kind::kAnnotation;
  }
  profile.on_host.push_back(span);
}

void AddAscendKernel(Span span, Detail detail, std::optional<bool> uses_cube, Profile& profile,
                     const std::function<KernelCounters()>& counters) {
  const std::string& core = profile.names[detail.unit];
  const bool communicates =
      core == "HCCL" || core == "COMMUNICATION" || profile.NameOf(span).starts_with("hcom");
  detail.uses_cube = uses_cube.value_or(core == "AI_CORE" || core == "MIX_AIC");
  span.kind = communicates ? Kind::kCollective : Kind::kKernel;
  span.detail = profile.Intern(detail);
  profile.on_device.push_back(span);
  if (counters && !profile.counters.contains(span.detail))
    profile.counters[span.detail] = counters();
}

void RepairImpossibleTimes(Profile& profile) {
  constexpr Ns kFar = 1'000'000'000;
  std::deque<Span>& spans = profile.on_device;
  // CUPTI gives the time 0 to a kernel that it could not time.
  const auto timed = std::ranges::find_if(spans, [](const Span& span) { return span.start > 0; });
  if (timed != spans.begin() && timed != spans.end() && timed->start > kFar) {
    profile.notes.push_back("skipped " + Counted(timed - spans.begin(), "kernel") +
                            " with no start time");
    spans.erase(spans.begin(), timed);
  }
  DropStrayKernels(profile);
  if (profile.platform == Platform::kGpu && !spans.empty()) CutOverrunningKernels(profile);
  DropEndlessSpans(profile);
}

}  // namespace npud::analysis
