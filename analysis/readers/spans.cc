#include "analysis/readers/readers.h"
#include "common/base/text.h"

namespace npud::analysis {

void AddHostSpan(Span span, Profile& profile) {
  constexpr std::string_view kStepPrefix = "ProfilerStep#";
  const std::string& name = profile.NameOf(span);
  if (name.starts_with(kStepPrefix)) {
    const auto step = ParseInteger(name.substr(kStepPrefix.size()));
    if (step.ok() && *step >= 0 && *step <= INT32_MAX) {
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

void AddAscendKernel(Span span, Detail detail, std::optional<bool> uses_cube, Profile& profile) {
  const std::string& core = profile.names[detail.unit];
  const bool communicates =
      core == "HCCL" || core == "COMMUNICATION" || profile.NameOf(span).starts_with("hcom");
  detail.uses_cube = uses_cube.value_or(core == "AI_CORE" || core == "MIX_AIC");
  span.kind = communicates ? Kind::kCollective : Kind::kKernel;
  span.detail = profile.Intern(detail);
  profile.on_device.push_back(span);
}

}  // namespace npud::analysis
