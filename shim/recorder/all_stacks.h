// Every stack of the process at one moment, for 'npuctl stacks'. Neither function needs the GIL.
#pragma once

#include <pthread.h>

#include "ipc/protocol.h"
#include "shim/recorder/frame_layout.h"

namespace npud::shim {

// `first_thread` leads, then the main thread.
std::vector<ipc::Thread> ReadThreadsWithoutGil(const FrameLayout& layout, pthread_t first_thread);
// The main threads of child processes, such as a data loader's workers.
std::vector<ipc::Thread> ReadWorkers(const FrameLayout& layout);

}  // namespace npud::shim
