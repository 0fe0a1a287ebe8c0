#pragma once

#include "daemon/core/process.h"

namespace npud {

// Whether a process whose socket has just closed is dying, or has closed it and runs on.
// `pid` is the kernel's word on the peer, which is 0 outside this pid namespace.
Departure DepartureOf(pid_t pid);

}  // namespace npud
