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
  auto meaning = ReadCall({.config = std::string(bytes)});
  if (!meaning.ok()) return;
  if (meaning->monitor) {
    if (npud::Normalize(*meaning->monitor).ok()) CheckLines(ForMonitor(*meaning->monitor));
  } else if (npud::Normalize(meaning->trace).ok()) {
    CheckLines(ForKineto(meaning->trace.options()));
    CheckLines(ForTorchNpu(meaning->trace.options(), meaning->trace.selector()));
  }
}
