#pragma once

#include "daemon/calls/core_client.h"

namespace npud {

// When each certificate file expires, in seconds since the epoch.
using Expiries = std::map<std::string, int64_t>;

// Prometheus's text format, version 0.0.4. docs/watching.md lists the metrics.
std::string RenderMetrics(CoreClient& core, const Expiries& expiries);

}  // namespace npud
