#include "shim/native/kineto_functions.h"

#include <malloc.h>

#include "shim/native/kineto_counters.h"
#include "shim/native/kineto_result.h"
#include "shim/native/kineto_state.h"

namespace npud::shim {
namespace {

// The capsule has no destructor: an operator that is under way still writes to the profiler.
PyObject* Detach(PyObject* arguments) {
  int of_all_threads = 0;
  Parse(arguments, "|p", &of_all_threads);
  KinetoState state = DetachKineto(of_all_threads != 0);
  return state ? PyCapsule_New(new KinetoState(std::move(state)), nullptr, nullptr) : None();
}

PyObject* Pin(PyObject*) {
  KinetoState state = PeekKineto();
  return state ? PyCapsule_New(new KinetoState(std::move(state)), nullptr, nullptr) : None();
}

void NoteLabel(PyObject* arguments) {
  long long bytes = 0;
  Parse(arguments, "L", &bytes);
  CountLabel(bytes);
}

void Attach(PyObject* arguments) {
  PyObject* capsule = nullptr;
  long long expected_bytes = 0;
  Parse(arguments, "O!L", &PyCapsule_Type, &capsule, &expected_bytes);
  const std::unique_ptr<KinetoState> state(
      static_cast<KinetoState*>(PyCapsule_GetPointer(capsule, nullptr)));
  GrowArena(expected_bytes);
  AttachKineto(std::move(*state));
}

void Free(PyObject* arguments) {
  PyObject* capsule = nullptr;
  Parse(arguments, "O!", &PyCapsule_Type, &capsule);
  const std::unique_ptr<KinetoState> state(
      static_cast<KinetoState*>(PyCapsule_GetPointer(capsule, nullptr)));
  if (state->use_count() > 1) return;
  state->reset();
  malloc_trim(0);
}

bool SaveKineto(PyObject* arguments) {
  PyObject* instance = nullptr;
  unsigned long long start_ns = 0;
  PyObject* text = nullptr;
  Parse(arguments, "OKU", &instance, &start_ns, &text);
  const auto path = Read<std::string>(text);
  // A pybind11 instance holds the address of its C++ object right after the header.
  const auto result = KinetoResult::From(*reinterpret_cast<void**>(instance + 1), start_ns);
  return result && WithoutGil([&] {
           if (!path.empty() && !result->Save(path)) return false;
           result->Clear();
           malloc_trim(0);
           return true;
         });
}

}  // namespace

bool AddKinetoFunctions(PyObject* module) {
  static PyMethodDef methods[] = {
      Method<Detach>("detach_kineto"),
      Method<Pin>("pin_kineto"),
      Method<NoteLabel>("count_label"),
      Method<Attach>("attach_kineto"),
      Method<Free>("free_kineto"),
      Method<SaveKineto>("save_kineto"),
      {},
  };
  return PyModule_AddFunctions(module, methods) == 0;
}

}  // namespace npud::shim
