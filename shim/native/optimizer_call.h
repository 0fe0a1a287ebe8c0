// Calls an optimizer's step() and counts it, without entering Python where nothing is to be
// decided. All of it needs the GIL.
#pragma once

#include <Python.h>

namespace npud::shim {

// Returns the function `call(args, kwargs)`, which returns `inner(*args, **kwargs)`. In between it
// calls `after(args, kwargs, depth)`, where depth is how many such calls enclose this one; or, for
// an outermost call whose first argument is the steady optimizer, just `tick`.
PyObject* NewOptimizerCall(PyObject* inner, PyObject* after, PyCFunction tick);

// Null for none. It is only compared, and is forgotten at each call of any `after`.
void SetSteadyOptimizer(const void* optimizer);

// How many such calls this thread is inside.
int OptimizerCallDepth();

}  // namespace npud::shim
