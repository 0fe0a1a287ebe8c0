// Reads every thread's Python stack, for 'npuctl stacks'.
#pragma once

#include <pthread.h>

#include "ipc/protocol.h"

namespace npud::shim {

// With the GIL, before the first ReadPythonStacks. Returns false with a Python exception set.
bool PreparePythonStacks();

// For a thread that Python has not made; it waits for the GIL. It runs no bytecode and no
// collection, so none of the job's code comes to run on this thread, and no frame moves meanwhile.
// `first_thread` leads the message, then `main_thread`. A failure gives no threads.
ipc::Stacks ReadPythonStacks(pthread_t first_thread, pthread_t main_thread);
// The same at once, with no threads' names. It needs the recorder's layout.
ipc::Stacks ReadStacksWithoutGil(pthread_t first_thread);

}  // namespace npud::shim
