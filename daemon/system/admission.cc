#include "daemon/system/admission.h"

#include <spdlog/spdlog.h>

#include "daemon/system/counters.h"
#include "daemon/system/linux_host.h"

namespace npud {

Quota::Ticket AdmitProcess(Coordinator& core, uid_t user) {
  // Those that are turned away keep trying, so only the first is logged.
  const bool was_logged = core.processes().IsRejecting(user);
  Quota::Ticket ticket = core.Admit(user);
  if (ticket) return ticket;
  ++GlobalCounters().refused_over_limit;
  if (!was_logged) spdlog::warn("refused a process of {}: over --max-processes", UserName(user));
  return nullptr;
}

}  // namespace npud
