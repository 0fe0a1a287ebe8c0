// Answers dyno's calls, in a form that both Meta's and msMonitor's programs read.
#pragma once

#include "daemon/calls/core_client.h"
#include "daemon/calls/rate_limiter.h"

namespace npud {

// `request` and the result are the JSON inside a frame.
std::string AnswerDyno(CoreClient& core, const Caller& caller, const std::string& request,
                       const Admission& admit);
std::string DynoFailure(const absl::Status& error);

}  // namespace npud
