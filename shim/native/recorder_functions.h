// The parts of the recorder that need Python. _native.pyi states each function's contract.
#pragma once

#include <Python.h>

#include "shim/native/recorder.h"

namespace npud::shim {

// Returns false with a Python exception set.
bool AddRecorderFunctions(PyObject* module);

// These need no GIL. The layout is as find_layout last left it, and is never freed.
const Expected<FrameLayout>& KnownLayout();
const GcClock& CollectionClock();
void ReadFlightRecorders(std::function<void(const std::string&)> send);

}  // namespace npud::shim
