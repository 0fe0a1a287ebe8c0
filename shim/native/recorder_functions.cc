#include "shim/native/recorder_functions.h"

#include <dlfcn.h>
#include <link.h>

#include <cmath>

#include "shim/native/python_threads.h"
#include "shim/native/python_values.h"

namespace npud::shim {
namespace {

std::atomic<const Expected<FrameLayout>*> known_layout =
    new Expected<FrameLayout>(Problem{"npushim has not examined this Python's frames"});
GcClock collection_clock;
PyObject* flight_recorders = nullptr;  // A list of functions.

uintptr_t AddressOf(const void* object) { return reinterpret_cast<uintptr_t>(object); }

void FindRuntime(LayoutProbe& probe) {
  void* const runtime = dlsym(RTLD_DEFAULT, "_PyRuntime");
  Dl_info library{};
  void* symbol = nullptr;
  if (runtime == nullptr || dladdr1(runtime, &library, &symbol, RTLD_DL_SYMENT) == 0 ||
      symbol == nullptr)
    return;
  probe.runtime = AddressOf(runtime);
  probe.runtime_bytes = static_cast<const ElfW(Sym)*>(symbol)->st_size;
}

void FindFrameLayout(PyObject* arguments) {
  PyObject* frame = nullptr;
  PyObject* none = nullptr;
  double switch_interval_s = 0;
  Parse(arguments, "OdO", &frame, &switch_interval_s, &none);
  std::vector<Ref> held;
  const auto attribute = [&](PyObject* object, const char* name) {
    return held.emplace_back(Checked(PyObject_GetAttrString(object, name))).get();
  };
  const auto number = [&](PyObject* object, const char* name) {
    return static_cast<int>(Read<int64_t>(attribute(object, name)));
  };
  LayoutProbe probe;
  for (LayoutProbe::Call& call : probe.calls) {
    PyObject* code = attribute(frame, "f_code");
    PyObject* name = attribute(code, "co_name");
    PyObject* table = attribute(
        code, PyObject_HasAttrString(code, "co_linetable") != 0 ? "co_linetable" : "co_lnotab");
    call = {AddressOf(code),
            AddressOf(name),
            AddressOf(attribute(code, "co_filename")),
            AddressOf(table),
            number(code, "co_firstlineno"),
            number(frame, "f_lasti"),
            number(frame, "f_lineno"),
            Read<std::string>(name)};
    probe.statics = {AddressOf(code->ob_type), AddressOf(name->ob_type), AddressOf(table->ob_type),
                     AddressOf(none)};
    frame = attribute(frame, "f_back");
  }
  int byte_order = -1;
  const Ref wide_text = Checked(PyUnicode_DecodeUTF16(reinterpret_cast<const char*>(kWideProbe),
                                                      sizeof kWideProbe - 2, nullptr, &byte_order));
  probe.wide_text = AddressOf(wide_text.get());
  probe.thread = AddressOf(PyThreadState_Get());
  probe.switch_interval_us = std::llround(switch_interval_s * 1e6);
  FindRuntime(probe);
  known_layout = new Expected<FrameLayout>(FindLayout(probe));
}

// In C, so that a collection runs no bytecode of the shim's, and so no signal handler.
PyObject* TimeCollection(PyObject*, PyObject* arguments) {
  PyObject* phase = nullptr;
  PyObject* details = nullptr;
  if (PyArg_ParseTuple(arguments, "UO", &phase, &details) == 0) return nullptr;
  const int64_t now_ns = Clock::now().time_since_epoch().count();
  if (PyUnicode_CompareWithASCIIString(phase, "start") == 0) {
    collection_clock.running_since_ns = now_ns;
  } else if (const int64_t since_ns = collection_clock.running_since_ns.exchange(0)) {
    collection_clock.total_ns += now_ns - since_ns;
    ++collection_clock.count;
  }
  return None();
}

// The functions are native, and keep the GIL.
std::string CallFlightRecorders() {
  std::string dumps;
  for (Py_ssize_t i = 0; i < PyList_Size(flight_recorders); ++i) {
    const Ref dump(PyObject_CallObject(PyList_GetItem(flight_recorders, i), nullptr));
    const char* text = dump ? PyBytes_AsString(dump.get()) : nullptr;
    if (text != nullptr) (dumps += dumps.empty() ? "" : ",") += text;
    PyErr_Clear();
  }
  return "[" + dumps + "]";
}

}  // namespace

bool AddRecorderFunctions(PyObject* module) {
  static PyMethodDef methods[] = {
      Method<FindFrameLayout>("find_layout"),
      {"time_collection", TimeCollection, METH_VARARGS, nullptr},
      {},
  };
  flight_recorders = PyList_New(0);
  return flight_recorders != nullptr && PyModule_AddFunctions(module, methods) == 0 &&
         PyObject_SetAttrString(module, "flight_recorders", flight_recorders) == 0;
}

const Expected<FrameLayout>& KnownLayout() { return *known_layout; }

const GcClock& CollectionClock() { return collection_clock; }

void ReadFlightRecorders(std::function<void(const std::string&)> send) {
  StartWithGil([send = std::move(send)] {
    try {
      send(CallFlightRecorders());
    } catch (const std::bad_alloc&) {
      // The daemon does without.
    }
  });
}

}  // namespace npud::shim
