// Lets a profiler's Python tracer share the interpreter with the job's own profile hooks.
//
// A thread has room for one hook. The tracer takes it on every thread as it starts, and clears it
// on every thread as it stops, whoever's it is by then. Its object cannot be called, so a job that
// saves and restores sys.getprofile() would die of a TypeError.
#pragma once

#include "shim/native/python_values.h"

namespace npud::shim {

// Takes the tracer off every thread, as soon as the GIL is free. Else a recording whose own thread
// is blocked would go on to grow with the calls of the others. It needs no GIL, and never blocks.
void SilenceTracerSoon();

// Returns false with a Python exception set.
bool AddProfileHookFunctions(PyObject* module);

}  // namespace npud::shim
