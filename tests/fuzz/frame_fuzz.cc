// dyno's frames. A call that is accepted must survive being sent on.
#include "common/dyno/frame.h"
#include "tests/fuzz/targets.h"

void npud::fuzz::Frame(std::string_view bytes) {
  using namespace npud::dyno;
  if (BodyBytes(bytes).value_or(0) > kMaxFrameBytes) std::abort();
  ParseAnswer(bytes).IgnoreError();
  const auto call = ParseCall(bytes);
  if (!call.ok()) return;
  const auto again = ParseCall(FormatCall(*call));
  if (!again.ok() || again->config != call->config || again->pids != call->pids) std::abort();
}
