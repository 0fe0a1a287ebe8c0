// Takes PyTorch's running profiler off the thread that started it.
//
// A stop builds the whole trace from small objects. On the job's thread they would lie in that
// thread's malloc arena, and freeing them would take a lock that the job needs all the time.
#pragma once

#include <memory>

namespace npud::shim {

using KinetoState = std::shared_ptr<void>;

// This thread records nothing from here on. The result is null, and nothing has changed, if the
// thread has no profiler or the loaded PyTorch lacks the functions.
KinetoState DetachKineto();
// Likewise, but its callback stays on the thread.
KinetoState PopKineto();
// Lets this thread stop that profiler.
void AttachKineto(KinetoState state);

}  // namespace npud::shim
