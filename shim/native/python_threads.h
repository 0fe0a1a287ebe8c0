// Threads of the shim's own that enter the interpreter. One that first asks for the GIL after the
// interpreter has shut down would crash the job.
#pragma once

#include <functional>

namespace npud::shim {

// Runs `work` with the GIL, on a new thread. Throws std::system_error if none can start.
void StartWithGil(std::function<void()> work);

// Asks for `call` at the main thread's next bytecode, from any thread. It never blocks, and returns
// false if it could not ask.
bool InterruptMainThread(int (*call)(void*));

// Waits, for a second at most, until each of those threads has had the GIL. Call it with the GIL.
void AwaitStartingThreads();
// For the child of a fork, which has none of them.
void ForgetStartingThreads();

}  // namespace npud::shim
