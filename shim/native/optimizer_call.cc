#include "shim/native/optimizer_call.h"

namespace npud::shim {
namespace {

// METH_FASTCALL: the same since Python 3.7, though the limited API names it only from 3.10.
constexpr int kFastCall = 0x80;

const void* steady_optimizer = nullptr;
PyCFunction steady_tick = nullptr;
thread_local int optimizer_depth = 0;

PyObject* CallOptimizer(PyObject* inner_and_after, PyObject* const* given, Py_ssize_t count) {
  if (count != 2) return PyErr_Format(PyExc_TypeError, "it takes args and kwargs");
  PyObject* const args = given[0];
  PyObject* const kwargs = given[1];
  int& depth = optimizer_depth;
  const int enclosing = depth++;
  PyObject* result = PyObject_Call(PyTuple_GetItem(inner_and_after, 0), args, kwargs);
  depth = enclosing;
  if (result == nullptr) return nullptr;

  PyObject* counted = nullptr;
  if (enclosing == 0 && PyTuple_Size(args) > 0 && PyTuple_GetItem(args, 0) == steady_optimizer) {
    counted = steady_tick(nullptr, nullptr);
  } else {
    steady_optimizer = nullptr;
    counted =
        PyObject_CallFunction(PyTuple_GetItem(inner_and_after, 1), "OOi", args, kwargs, enclosing);
  }
  Py_DecRef(counted != nullptr ? counted : result);
  return counted != nullptr ? result : nullptr;
}

}  // namespace

PyObject* NewOptimizerCall(PyObject* inner, PyObject* after, PyCFunction tick) {
  static PyMethodDef definition = {
      "optimizer_call", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(CallOptimizer)),
      kFastCall, nullptr};
  steady_tick = tick;
  PyObject* inner_and_after = PyTuple_Pack(2, inner, after);
  if (inner_and_after == nullptr) return nullptr;
  PyObject* call = PyCFunction_NewEx(&definition, inner_and_after, nullptr);
  Py_DecRef(inner_and_after);
  return call;
}

void SetSteadyOptimizer(const void* optimizer) { steady_optimizer = optimizer; }

int OptimizerCallDepth() { return optimizer_depth; }

}  // namespace npud::shim
