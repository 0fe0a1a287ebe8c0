// Takes PyTorch's running profiler off the thread that started it.
//
// A stop builds the whole trace from small objects. On the job's thread they would lie in that
// thread's malloc arena, and freeing them would take a lock that the job needs all the time.
#pragma once

#include <cstdint>
#include <memory>

namespace npud::shim {

using KinetoState = std::shared_ptr<void>;

// This thread records nothing from here on. The result is null, and nothing has changed, if the
// thread has no profiler or the loaded PyTorch lacks the functions.
KinetoState DetachKineto(bool of_all_threads = false);
// Likewise, but its callback stays on the thread.
KinetoState PopKineto(bool of_all_threads = false);
// It stays on the thread.
KinetoState PeekKineto();
// Lets this thread stop that profiler.
void AttachKineto(KinetoState state);

// glibc grows a thread's arena by one page for each system call, which would slow the stop. This
// grows it in large steps, and touches few pages. The room lasts until the thread ends.
void GrowArena(int64_t bytes);

}  // namespace npud::shim
