// Removes what PyTorch's profiler leaves in the job, and has no Python call for: its state, which
// backward puts back on a thread after each node, and Kineto's idle thread.
#pragma once

#include "shim/native/python_values.h"

namespace npud::shim {

// Returns false with a Python exception set.
bool AddLeftoverFunctions(PyObject* module);

}  // namespace npud::shim
