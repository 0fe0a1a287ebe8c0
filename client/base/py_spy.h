// Reads the stacks of a local process that has no shim, with py-spy.
#pragma once

#include "common/api/status.h"
#include "npud/v1/npud.pb.h"

namespace npud {

bool HasPySpy();
// The main thread comes first. It does not pause the process.
absl::StatusOr<std::vector<v1::StackList::Thread>> ReadStacksWithPySpy(int64_t pid);

}  // namespace npud
