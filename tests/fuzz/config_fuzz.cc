// The KEY=VALUE text. Whatever comes in, each line that goes out to a job has one key and one
// value.
#include "common/api/validate.h"
#include "common/dyno/config_text.h"
#include "tests/fuzz/targets.h"

namespace {

void CheckLines(const absl::StatusOr<npud::dyno::Config>& config) {
  if (!config.ok()) return;
  for (const std::string& line : npud::SplitList(config->text, '\n')) {
    if (std::count(line.begin(), line.end(), '=') != 1) std::abort();
  }
}

}  // namespace

void npud::fuzz::Config(std::string_view bytes) {
  using namespace npud::dyno;
  auto parsed = ReadCall({.config = std::string(bytes)});
  if (!parsed.ok()) return;
  if (parsed->monitor) {
    if (const auto options = Normalize(*parsed->monitor); options.ok())
      CheckLines(ForMonitor(*options));
  } else if (const auto checked = Normalize(parsed->trace); checked.ok()) {
    CheckLines(ForKineto(checked->options));
    CheckLines(ForTorchNpu(checked->options, parsed->trace.selector()));
  }
}
