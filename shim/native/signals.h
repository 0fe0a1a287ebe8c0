// Keeps the job's signal handlers out of the shim's code, so that every exception there is the
// shim's own, and none of the job's can be lost.
//
// Python runs a handler between any two bytecodes of the main thread, but never inside a native
// call. Each entry to the shim behaves like such a call: a handler that is due runs as it returns.
// For this, each handler is wrapped as it is installed. The signal module shows it unwrapped, and
// the kernel's dispositions and masks stay as the job sets them.
#pragma once

#include "shim/native/python_values.h"

namespace npud::shim {

// Returns false with a Python exception set.
bool AddSignalFunctions(PyObject* module);

// For the child of a fork, which inherits no signal that was due.
void ForgetHeldSignals();

}  // namespace npud::shim
