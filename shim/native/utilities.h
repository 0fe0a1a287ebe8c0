// The functions of npushim._native that keep no state. _native.pyi states each one's contract.
#pragma once

#include "shim/native/python_values.h"

namespace npud::shim {

// Returns false with a Python exception set.
bool AddUtilities(PyObject* module);

}  // namespace npud::shim
