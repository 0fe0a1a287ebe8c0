#include "shim/native/python_stacks.h"

#include <Python.h>

#include <algorithm>
#include <memory>

#include "shim/native/recorder_functions.h"
#include "shim/recorder/all_stacks.h"

namespace npud::shim {
namespace {

// Together these keep the answer within one message.
constexpr int kMaxFrames = 100;
constexpr size_t kMaxStackTextBytes = 400;
constexpr size_t kMaxStacksBytes = 56'000;
constexpr size_t kBytesPerField = 16;

PyObject* gc_module = nullptr;

// Null stands for any failure, and passes through each of these.
using Object = std::unique_ptr<PyObject, decltype(&Py_DecRef)>;

Object Owning(PyObject* object) {
  if (object == nullptr) PyErr_Clear();
  return {object, Py_DecRef};
}

Object Attribute(PyObject* object, const char* name) {
  return Owning(object != nullptr ? PyObject_GetAttrString(object, name) : nullptr);
}

Object ResultOf(PyObject* function) {
  return Owning(function != nullptr ? PyObject_CallObject(function, nullptr) : nullptr);
}

std::string TextAttribute(PyObject* object, const char* name) {
  const Object text = Attribute(object, name);
  const Object bytes =
      Owning(text ? PyUnicode_AsEncodedString(text.get(), "utf-8", "replace") : nullptr);
  return bytes ? std::string(PyBytes_AsString(bytes.get())).substr(0, kMaxStackTextBytes) : "?";
}

std::string ThreadName(PyObject* id) {
  const Object threads =
      Attribute(PyDict_GetItemString(PyImport_GetModuleDict(), "threading"), "_active");
  PyObject* thread = threads ? PyDict_GetItem(threads.get(), id) : nullptr;
  return thread != nullptr ? TextAttribute(thread, "_name") : "unnamed";
}

ipc::Thread ReadThread(PyObject* id, PyObject* innermost) {
  ipc::Thread thread{ThreadName(id)};
  Py_IncRef(innermost);
  for (Object frame = Owning(innermost); frame && frame.get() != Py_None;
       frame = Attribute(frame.get(), "f_back")) {
    if (thread.frames.size() > kMaxFrames) break;
    const Object code = Attribute(frame.get(), "f_code");
    const Object line = Attribute(frame.get(), "f_lineno");
    const bool has_line = line && line.get() != Py_None;
    thread.frames.emplace_back(TextAttribute(code.get(), "co_name") + " (" +
                               TextAttribute(code.get(), "co_filename") + ":" +
                               (has_line ? std::to_string(PyLong_AsLong(line.get())) : "?") + ")");
  }
  return thread;
}

void AddThreads(pthread_t first_thread, pthread_t main_thread, ipc::Stacks& stacks) {
  const Object frames = ResultOf(PySys_GetObject("_current_frames"));
  std::vector<std::pair<PyObject*, PyObject*>> threads;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; frames && PyDict_Next(frames.get(), &at, &key, &value) != 0;) {
    threads.emplace_back(key, value);
  }
  const auto order = [&](const auto& thread) {
    const pthread_t id = PyLong_AsUnsignedLong(thread.first);
    return std::tuple(id != first_thread, id != main_thread, id);
  };
  std::sort(threads.begin(), threads.end(),
            [&](const auto& a, const auto& b) { return order(a) < order(b); });
  for (const auto& [id, frame] : threads) stacks.threads.push_back(ReadThread(id, frame));
}

// Adds the workers' stacks, and cuts the whole to one message.
void Complete(ipc::Stacks& stacks) {
  std::vector<ipc::Thread> threads = std::exchange(stacks.threads, {});
  if (threads.empty()) return;
  if (KnownLayout().ok())
    std::ranges::move(ReadWorkers(*KnownLayout()), std::back_inserter(threads));
  size_t bytes = 0;
  const auto fits = [&](const std::string& text) {
    return (bytes += text.size() + kBytesPerField) <= kMaxStacksBytes;
  };
  for (ipc::Thread& thread : threads) {
    if (!fits(thread.name)) break;
    if (thread.frames.size() > kMaxFrames) {
      thread.frames.resize(kMaxFrames);
      thread.frames.emplace_back("(more frames are not shown)");
    }
    thread.frames.erase(std::ranges::find_if_not(thread.frames, fits), thread.frames.end());
    stacks.threads.push_back(std::move(thread));
  }
  if (bytes > kMaxStacksBytes)
    stacks.threads.push_back({"(the output is too large, so the rest is not shown)"});
}

}  // namespace

bool PreparePythonStacks() {
  gc_module = PyImport_ImportModule("gc");
  return gc_module != nullptr;
}

ipc::Stacks ReadPythonStacks(pthread_t first_thread, pthread_t main_thread) {
  ipc::Stacks stacks;
  const PyGILState_STATE gil = PyGILState_Ensure();
  // Besides, in Python 3.11 a collection inside sys._current_frames can deadlock the process.
  const bool collects = ResultOf(Attribute(gc_module, "isenabled").get()).get() == Py_True;
  if (collects) ResultOf(Attribute(gc_module, "disable").get());
  try {
    AddThreads(first_thread, main_thread, stacks);
  } catch (const std::bad_alloc&) {
    stacks.threads.clear();
  }
  PyErr_Clear();
  if (collects) ResultOf(Attribute(gc_module, "enable").get());
  PyGILState_Release(gil);
  try {
    Complete(stacks);
  } catch (const std::bad_alloc&) {
    return {};
  }
  return stacks;
}

ipc::Stacks ReadStacksWithoutGil(pthread_t first_thread) try {
  ipc::Stacks stacks;
  if (KnownLayout().ok()) stacks.threads = ReadThreadsWithoutGil(*KnownLayout(), first_thread);
  Complete(stacks);
  return stacks;
} catch (const std::bad_alloc&) {
  return {};
}

}  // namespace npud::shim
