// dyno's frames. A call that is accepted must survive being sent on.
#include "proto/dyno/frame.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace npud::dyno;
  const std::string_view bytes(data, size);
  if (BodyBytes(bytes).value_or(0) > kMaxFrameBytes) std::abort();
  ParseAnswer(bytes).IgnoreError();
  const auto call = ParseCall(bytes);
  if (!call.ok()) return 0;
  const auto again = ParseCall(FormatCall(*call));
  if (!again.ok() || again->config != call->config || again->pids != call->pids) std::abort();
  return 0;
}
