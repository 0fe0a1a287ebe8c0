#pragma once

#include "daemon/core/coordinator.h"

namespace npud {

// A place for one more of the user's processes. Past the limit it is null, and that is logged.
Quota::Ticket AdmitProcess(Coordinator& core, uid_t user);

}  // namespace npud
