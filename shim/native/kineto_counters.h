// Counts what PyTorch's profiler has recorded, which it has no call for.
//
// It numbers its blocks of operators from an exported counter, and keeps each thread's Python calls
// in lists that count their blocks. These are only read, and in a way that cannot crash the job.
#pragma once

#include "shim/native/python_values.h"
#include "shim/native/stop_cost.h"

namespace npud::shim {

// Call with the GIL, just after the profiler has started. `hook` is what sys.getprofile() gives if
// it records Python calls, else None. Calls that it cannot count are taken to come as fast as they
// can.
EventCounter FindKinetoCounters(PyObject* hook);

// The job chooses the text of its ranges, which may be of any length.
void CountLabel(int64_t bytes);

}  // namespace npud::shim
