// The gRPC services, each bound to one caller.
#pragma once

#include <grpcpp/impl/codegen/service_type.h>

#include <memory>
#include <vector>

#include "daemon/calls/core_client.h"
#include "daemon/calls/rate_limiter.h"
#include "daemon/rules/rule_store.h"

namespace npud {

// npud.v1.Npud and grpc.health.v1.Health.
std::vector<std::unique_ptr<grpc::Service>> MakeServices(CoreClient& core, RuleStore& rules,
                                                         const Caller& caller,
                                                         const Admission& admit);

}  // namespace npud
