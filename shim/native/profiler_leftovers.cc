#include "shim/native/profiler_leftovers.h"

#include "shim/native/kineto_state.h"
#include "shim/native/torch_symbols.h"

namespace npud::shim {
namespace {

// Guarded by the GIL. It is leaked, since a profiler that is never stopped must never be freed.
auto& marked_state = *new KinetoState;

auto* ClearCallbacksFunction() {
  return TorchSymbol<void (*)()>("_ZN2at25clearThreadLocalCallbacksEv");
}

bool MarkProfiler(PyObject*) {
  marked_state = ClearCallbacksFunction() != nullptr ? PeekKineto() : nullptr;
  return marked_state != nullptr;
}

void SetProfilerAside(PyObject*) {
  if (!marked_state || PeekKineto() != marked_state) return;
  PopKineto();
  // Removing its callback by the handle works only once, and the handle is needed for the stop.
  ClearCallbacksFunction()();
}

bool TakeProfilerBack(PyObject*) {
  if (marked_state && !PeekKineto()) AttachKineto(marked_state);
  if (!marked_state || PeekKineto() != marked_state) return false;
  marked_state = nullptr;
  return true;
}

bool StopKinetoThread(PyObject*) {
  auto* const loader = TorchSymbol<void* (*)()>("_ZN9libkineto12ConfigLoader8instanceEv");
  auto* const stop = TorchSymbol<void (*)(void*)>("_ZN9libkineto12ConfigLoader10stopThreadEv");
  if (loader == nullptr || stop == nullptr) return false;
  stop(loader());
  return true;
}

}  // namespace

bool AddLeftoverFunctions(PyObject* module) {
  static PyMethodDef methods[] = {
      Method<MarkProfiler>("mark_profiler"),
      Method<SetProfilerAside>("set_profiler_aside"),
      Method<TakeProfilerBack>("take_profiler_back"),
      Method<StopKinetoThread>("stop_kineto_thread"),
      {},
  };
  return PyModule_AddFunctions(module, methods) == 0;
}

}  // namespace npud::shim
