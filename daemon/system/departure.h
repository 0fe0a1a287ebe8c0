#pragma once

#include "daemon/core/process.h"

namespace npud {

// Whether a process whose socket has just closed is dying, or has closed it and runs on.
// `pid` is the kernel's word on the peer, which is 0 outside this pid namespace.
Departure DepartureOf(pid_t pid);

// By a signal or a debugger.
bool IsStopped(pid_t pid);

// A pidfd of the process at the other end, which is readable once that has exited. It may be empty.
UniqueFd OpenPeerProcess(int socket);
// As from waitpid, for a process that has exited. Nothing if the kernel does not tell.
std::optional<int> ExitStatusOf(pid_t pid, int pidfd);

}  // namespace npud
