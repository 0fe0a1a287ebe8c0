#include "shim/native/signals.h"

#include <bitset>
#include <csignal>
#include <utility>

namespace npud::shim {
namespace {

// Only the main thread ever has a signal due.
struct Held {
  int depth = 0;
  std::bitset<NSIG> due;
  PyObject* error = nullptr;  // A handler raised it during a wait.
};
thread_local Held held;

// The signal module's own functions.
PyObject* set_handler = nullptr;
PyObject* get_handler = nullptr;

PyObject* RunOrHold(PyObject* handler, PyObject* arguments) {
  if (held.depth == 0) return PyObject_CallObject(handler, arguments);
  int number = 0;
  PyObject* frame = nullptr;
  if (PyArg_ParseTuple(arguments, "iO", &number, &frame) == 0) return nullptr;
  held.due[number % NSIG] = true;
  return None();
}

bool IsWrapped(PyObject* handler) {
  return PyCFunction_Check(handler) && PyCFunction_GetFunction(handler) == RunOrHold;
}

// Takes over the reference, which may be null.
PyObject* Unwrapped(PyObject* handler) {
  if (handler == nullptr || !IsWrapped(handler)) return handler;
  const Ref wrapper(handler);
  PyObject* inner = PyCFunction_GetSelf(handler);
  Py_IncRef(inner);
  return inner;
}

PyObject* SetHandler(PyObject*, PyObject* arguments) {
  static PyMethodDef definition = {"signal_handler", RunOrHold, METH_VARARGS, nullptr};
  if (PyTuple_Size(arguments) != 2 || PyCallable_Check(PyTuple_GetItem(arguments, 1)) == 0) {
    return Unwrapped(PyObject_CallObject(set_handler, arguments));
  }
  const Ref wrapper(PyCFunction_NewEx(&definition, PyTuple_GetItem(arguments, 1), nullptr));
  if (!wrapper) return nullptr;
  PyObject* number = PyTuple_GetItem(arguments, 0);
  return Unwrapped(PyObject_CallFunctionObjArgs(set_handler, number, wrapper.get(), nullptr));
}

PyObject* GetHandler(PyObject*, PyObject* arguments) {
  return Unwrapped(PyObject_CallObject(get_handler, arguments));
}

// A pending call, because only the main thread may set a handler.
int WrapInstalledHandlers(void*) {
  for (int number = 1; number < NSIG; ++number) {
    const Ref handler(PyObject_CallFunction(get_handler, "i", number));
    if (!handler) return -1;
    struct sigaction before {};
    if (PyCallable_Check(handler.get()) == 0 || IsWrapped(handler.get()) ||
        sigaction(number, nullptr, &before) != 0) {
      continue;
    }
    const Ref arguments(Py_BuildValue("iO", number, handler.get()));
    const Ref replaced(arguments ? SetHandler(nullptr, arguments.get()) : nullptr);
    if (!replaced) {  // Another handler was due, and has raised.
      Py_AddPendingCall(WrapInstalledHandlers, nullptr);
      return -1;
    }
    // Native code may have put its own handler in front of Python's, or changed the flags.
    sigaction(number, &before, nullptr);
  }
  return 0;
}

void WatchSignals(PyObject*) {
  static PyMethodDef definitions[] = {{"signal", SetHandler, METH_VARARGS, nullptr},
                                      {"getsignal", GetHandler, METH_VARARGS, nullptr}};
  if (get_handler != nullptr) return;
  const Ref module = Checked(PyImport_ImportModule("_signal"));
  const Ref name = Checked(PyModule_GetNameObject(module.get()));
  const auto replace = [&](PyMethodDef& definition, PyObject*& original) {
    original = Checked(PyObject_GetAttrString(module.get(), definition.ml_name)).release();
    const Ref ours = Checked(PyCFunction_NewEx(&definition, module.get(), name.get()));
    if (PyObject_SetAttrString(module.get(), definition.ml_name, ours.get()) != 0) {
      throw PythonError();
    }
  };
  replace(definitions[1], get_handler);
  replace(definitions[0], set_handler);
  Py_AddPendingCall(WrapInstalledHandlers, nullptr);
}

bool HasWork() { return held.depth == 0 && (held.error != nullptr || held.due.any()); }

// Returns false with the job's exception set. What is still due then stays so.
bool RunDueHandlers() {
  if (const Ref error{std::exchange(held.error, nullptr)}) {
    auto* type = reinterpret_cast<PyObject*>(Py_TYPE(error.get()));
    Py_IncRef(type);
    Py_IncRef(error.get());
    PyErr_Restore(type, error.get(), PyException_GetTraceback(error.get()));
    return false;
  }
  for (int number = 1; number < NSIG; ++number) {
    if (!held.due[number]) continue;
    held.due[number] = false;
    const Ref handler(PyObject_CallFunction(get_handler, "i", number));
    if (!handler) return false;
    if (PyCallable_Check(handler.get()) == 0) continue;
    auto* frame = reinterpret_cast<PyObject*>(PyEval_GetFrame());
    const Ref result(PyObject_CallFunction(handler.get(), "iO", number, frame ? frame : Py_None));
    if (!result) return false;
  }
  return true;
}

// At the main thread's next bytecode.
void RunDueHandlersSoon() {
  const auto run = [](void*) {
    const bool has_raised = HasWork() && !RunDueHandlers();
    if (has_raised) RunDueHandlersSoon();
    return has_raised ? -1 : 0;
  };
  if (HasWork()) Py_AddPendingCall(run, nullptr);
}

// Calls the first argument with the others, at this depth.
PyObject* CallAtDepth(int depth, PyObject* arguments) {
  const Ref others(PyTuple_GetSlice(arguments, 1, PY_SSIZE_T_MAX));
  PyObject* function = others ? PyTuple_GetItem(arguments, 0) : nullptr;
  if (function == nullptr) return nullptr;
  const int outer = std::exchange(held.depth, depth);
  const bool may_call = !HasWork() || RunDueHandlers();
  PyObject* result = may_call ? PyObject_CallObject(function, others.get()) : nullptr;
  held.depth = outer;
  return result;
}

PyObject* HoldSignals(PyObject*, PyObject* arguments) {
  PyObject* result = CallAtDepth(held.depth + 1, arguments);
  if (result != nullptr && HasWork() && !RunDueHandlers())
    Py_DecRef(std::exchange(result, nullptr));
  RunDueHandlersSoon();
  return result;
}

PyObject* HoldSignalsInCallback(PyObject*, PyObject* arguments) {
  PyObject* result = CallAtDepth(held.depth + 1, arguments);
  RunDueHandlersSoon();
  return result;
}

PyObject* Wait(PyObject*, PyObject* arguments) {
  PyObject* result = CallAtDepth(0, arguments);
  if (result != nullptr || held.depth == 0) return result;
  PyObject* type = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &held.error, &traceback);
  PyErr_NormalizeException(&type, &held.error, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(held.error, traceback);
  Py_DecRef(type);
  Py_DecRef(traceback);
  return None();
}

}  // namespace

bool AddSignalFunctions(PyObject* module) {
  static PyMethodDef methods[] = {
      Method<WatchSignals>("watch_signals"),
      {"hold_signals", HoldSignals, METH_VARARGS, nullptr},
      {"hold_signals_in_callback", HoldSignalsInCallback, METH_VARARGS, nullptr},
      {"wait", Wait, METH_VARARGS, nullptr},
      {},
  };
  return PyModule_AddFunctions(module, methods) == 0;
}

void ForgetHeldSignals() { held = {.depth = held.depth}; }

}  // namespace npud::shim
