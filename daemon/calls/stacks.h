#pragma once

#include "daemon/calls/core_client.h"

namespace npud {

// Asks the selected processes for their stacks, and waits a little over a second for them at most.
absl::StatusOr<v1::StackList> CollectStacks(CoreClient& core, const Caller& caller,
                                            const v1::Selector& selector);

}  // namespace npud
