#pragma once

#include "shim/native/python_values.h"

namespace npud::shim {

// Binds kineto_state.h and kineto_result.h. Returns false with a Python exception set.
bool AddKinetoFunctions(PyObject* module);

}  // namespace npud::shim
