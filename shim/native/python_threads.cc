#include "shim/native/python_threads.h"

#include <atomic>

#include "shim/base/background.h"
#include "shim/native/python_values.h"

namespace npud::shim {
namespace {

std::atomic<int> starting{0};

}  // namespace

void StartWithGil(std::function<void()> work) {
  ++starting;
  try {
    StartWithoutSignals([work = std::move(work)] {
      const PyGILState_STATE state = PyGILState_Ensure();
      --starting;
      work();
      PyGILState_Release(state);
    }).detach();
  } catch (const std::system_error&) {
    --starting;
    throw;
  }
}

bool InterruptMainThread(int (*call)(void*)) {
  if (Py_AddPendingCall(call, nullptr) != 0) return false;
  // Python 3.9 to 3.11 notice another thread's request only when the GIL changes hands, which it
  // never does in a loop of plain Python.
  try {
    if (starting == 0) StartWithGil([] {});
  } catch (const std::system_error&) {
    // The call still comes, with the job's next operator.
  }
  return true;
}

void AwaitStartingThreads() {
  for (int turn = 0; turn < 1000 && starting > 0; ++turn) {
    WithoutGil([] { return usleep(1000); });
  }
}

void ForgetStartingThreads() { starting = 0; }

}  // namespace npud::shim
