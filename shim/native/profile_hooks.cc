#include "shim/native/profile_hooks.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <vector>

#include "shim/base/step_counter.h"
#include "shim/native/python_threads.h"

namespace npud::shim {
namespace {

using HookFunction = int(PyObject* object, void* frame, int event, PyObject* argument);
constexpr int kReturnOfBuiltin = 6;  // PyTrace_C_RETURN

constexpr std::chrono::milliseconds kUnnoticedGap{50};

// These lie side by side in the thread state of every CPython.
struct HookSlots {
  void* function;
  void* trace_function;
  PyObject* object;
};

struct JobHook {
  PyThreadState* thread;
  uint64_t thread_id;
  void* function;
  Ref object;
  bool is_current = true;
};

// All of this is guarded by the GIL.
ptrdiff_t slots_word = -1;
PyCFunction real_get_profile = nullptr;
PyCFunction real_set_profile = nullptr;
void* python_hook_caller = nullptr;  // The function that sys.setprofile installs.
PyThreadState* starting_thread = nullptr;
void* tracer = nullptr;                        // Its function, while it is on.
auto& kept_hooks = *new std::vector<JobHook>;  // Of the other threads, during a stop.

std::optional<Time> silenced_at;
std::atomic<uint64_t> tracer_run{0};  // It is odd from a tracer's start to its stop.

// A function that the limited API lacks. Null if this Python lacks it too.
template <typename Function>
Function* Api(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

void SetOwnHook(void* function, PyObject* object) {
  Api<void(void*, PyObject*)>("PyEval_SetProfile")(function, object);
}

HookSlots& SlotsOf(PyThreadState* thread) {
  return *reinterpret_cast<HookSlots*>(reinterpret_cast<void**>(thread) + slots_word);
}

Ref Share(PyObject* object) {
  Py_IncRef(object);
  return Ref(object);
}

std::vector<PyThreadState*> AllThreads() {
  std::vector<PyThreadState*> threads;
  auto* const next = Api<PyThreadState*(PyThreadState*)>("PyThreadState_Next");
  PyThreadState* thread = Api<PyThreadState*(void*)>("PyInterpreterState_ThreadHead")(
      Api<void*()>("PyInterpreterState_Main")());
  for (; thread != nullptr; thread = next(thread)) threads.push_back(thread);
  return threads;
}

// Takes the tracer's place. Only a thread itself can safely remove its hook.
int RemoveOwnHook(PyObject*, void*, int, PyObject*) {
  SetOwnHook(nullptr, nullptr);
  return 0;
}

bool IsOfJob(const HookSlots& slots) {
  return slots.function != nullptr && slots.function != tracer &&
         slots.function != reinterpret_cast<void*>(RemoveOwnHook);
}

bool HasTracer(PyThreadState* thread) {
  return tracer != nullptr && SlotsOf(thread).function == tracer;
}

PyObject* GetProfile(PyObject* module, PyObject* nothing) {
  PyThreadState* const own = PyThreadState_Get();
  const bool is_ours = starting_thread != nullptr ? starting_thread != own : HasTracer(own);
  return is_ours ? None() : real_get_profile(module, nothing);
}

int SkipFirstReturn(PyObject* object, void* frame, int event, PyObject* argument) {
  SlotsOf(PyThreadState_Get()).function = python_hook_caller;
  if (event == kReturnOfBuiltin) return 0;
  return reinterpret_cast<HookFunction*>(python_hook_caller)(object, frame, event, argument);
}

// The tracer has seen this call begin, so Python would tell the new hook of its return. The module
// named profile raises at a return that has had no call.
PyObject* SetProfile(PyObject* module, PyObject* hook) {
  PyThreadState* const own = PyThreadState_Get();
  const bool had_tracer = HasTracer(own);
  PyObject* result = real_set_profile(module, hook);
  if (result != nullptr && had_tracer && hook != Py_None) {
    python_hook_caller =
        std::exchange(SlotsOf(own).function, reinterpret_cast<void*>(SkipFirstReturn));
  }
  return result;
}

// Finds the slots by setting a hook, and then puts back the one that was there.
void FindSlots() {
  HookFunction* const probe = [](auto...) { return 0; };
  const Ref keeps_object = Checked(PyObject_CallObject(PySys_GetObject("getprofile"), nullptr));
  auto* const words = reinterpret_cast<void**>(PyThreadState_Get());
  std::array<void*, 24> before{};
  std::copy_n(words, before.size(), before.begin());
  SetOwnHook(reinterpret_cast<void*>(probe), nullptr);
  void** const end = words + before.size() - 2;
  void** const found = std::find(words, end, reinterpret_cast<void*>(probe));
  if (found == end) {
    SetOwnHook(nullptr, nullptr);
    Raise({"this Python does not allow a profile hook; capture without --with-stack"});
  }
  slots_word = found - words;
  SetOwnHook(before.at(slots_word), static_cast<PyObject*>(before.at(slots_word + 2)));
}

// Changes the function's definition, which follows its header. Unlike a new attribute of sys, that
// also reaches a job that has imported it by name. Returns the old code.
PyCFunction Redefine(const char* name, PyCFunction code) {
  PyObject* function = PySys_GetObject(name);
  if (function == nullptr || !PyCFunction_Check(function)) return nullptr;
  PyMethodDef* definition = *reinterpret_cast<PyMethodDef**>(function + 1);
  return std::strcmp(definition->ml_name, name) == 0 ? std::exchange(definition->ml_meth, code)
                                                     : nullptr;
}

void PrepareOnce() {
  if (slots_word >= 0) return;
  FindSlots();
  real_get_profile = Redefine("getprofile", GetProfile);
  real_set_profile = Redefine("setprofile", SetProfile);
}

bool HasProfileHook(PyObject*) {
  PrepareOnce();
  return std::ranges::any_of(AllThreads(),
                             [](auto* each) { return IsOfJob(SlotsOf(each)) || HasTracer(each); });
}

PyObject* StartTracer(PyObject*, PyObject* start) {
  starting_thread = PyThreadState_Get();
  PyObject* result = PyObject_CallObject(start, nullptr);
  tracer = SlotsOf(std::exchange(starting_thread, nullptr)).function;
  silenced_at.reset();
  tracer_run = (tracer_run + 1) | 1;
  return result;
}

bool HasLostTracer(PyObject*) {
  return tracer != nullptr && !silenced_at && !HasTracer(PyThreadState_Get());
}

bool IsSilenced(PyObject*) { return silenced_at && Clock::now() > *silenced_at + kUnnoticedGap; }

// A thread that changes its hook during the stop does not get the old one back.
int OnAuditEvent(const char* event, PyObject*, void*) {
  if (kept_hooks.empty() || std::strcmp(event, "sys.setprofile") != 0) return 0;
  for (JobHook& hook : kept_hooks)
    hook.is_current &= hook.thread != PyGILState_GetThisThreadState();
  return 0;
}

// Python 3.8 has no call that sets another thread's hook.
auto* SetHookFunction() { return Api<int(PyThreadState*, void*, PyObject*)>("_PyEval_SetProfile"); }
uint64_t IdOf(PyThreadState* thread) {
  return Api<uint64_t(PyThreadState*)>("PyThreadState_GetID")(thread);
}

void KeepHooksOfOtherThreads() {
  if (SetHookFunction() == nullptr) return;
  for (PyThreadState* thread : AllThreads()) {
    const HookSlots& slots = SlotsOf(thread);
    if (thread == PyThreadState_Get() || !IsOfJob(slots)) continue;
    kept_hooks.push_back({thread, IdOf(thread), slots.function, Share(slots.object)});
  }
  static bool is_auditing = false;  // It cannot be removed, so most jobs never get it.
  if (kept_hooks.empty() || std::exchange(is_auditing, true)) return;
  Api<int(decltype(&OnAuditEvent), void*)>("PySys_AddAuditHook")(OnAuditEvent, nullptr);
  PyErr_Clear();
}

void RestoreHooksOfOtherThreads() {
  for (const JobHook& hook : std::exchange(kept_hooks, {})) {
    const auto threads = AllThreads();
    const bool is_alive = std::ranges::find(threads, hook.thread) != threads.end() &&
                          IdOf(hook.thread) == hook.thread_id;
    if (is_alive && hook.is_current && SlotsOf(hook.thread).function == nullptr &&
        SetHookFunction()(hook.thread, hook.function, hook.object.get()) != 0) {
      PyErr_Clear();
    }
  }
}

PyObject* StopTracer(PyObject*, PyObject* stop) {
  if (slots_word < 0) return PyObject_CallObject(stop, nullptr);
  tracer_run += tracer_run % 2;
  const HookSlots own = SlotsOf(PyThreadState_Get());
  const Ref own_object = Share(own.object);
  const bool keeps_own = IsOfJob(own);
  // It must not see the calls whose returns it would miss.
  if (keeps_own) SetOwnHook(nullptr, nullptr);
  KeepHooksOfOtherThreads();
  PyObject* result = PyObject_CallObject(stop, nullptr);

  std::array<PyObject*, 3> error{};
  PyErr_Fetch(&error[0], &error[1], &error[2]);
  RestoreHooksOfOtherThreads();
  if (keeps_own) SetOwnHook(own.function, own.object);
  // After a failed stop, or in a forked child, the tracer may still be on.
  if (std::ranges::none_of(AllThreads(), HasTracer)) tracer = nullptr;
  PyErr_Restore(error[0], error[1], error[2]);
  return result;
}

}  // namespace

void SilenceTracerSoon() {
  const uint64_t run = tracer_run;
  if (run % 2 == 0) return;
  try {
    StartWithGil([run] {
      if (run != tracer_run) return;
      silenced_at = Clock::now();
      for (PyThreadState* thread : AllThreads()) {
        if (HasTracer(thread)) SlotsOf(thread).function = reinterpret_cast<void*>(RemoveOwnHook);
      }
    });
  } catch (const std::system_error&) {
    // The job is at its limit of threads. A recording that outgrows its budget is still dropped.
  }
}

bool AddProfileHookFunctions(PyObject* module) {
  static PyMethodDef methods[] = {
      Method<HasProfileHook>("has_profile_hook"),   {"start_tracer", StartTracer, METH_O, nullptr},
      Method<HasLostTracer>("has_lost_tracer"),     Method<IsSilenced>("is_tracer_silenced"),
      {"stop_tracer", StopTracer, METH_O, nullptr}, {},
  };
  return PyModule_AddFunctions(module, methods) == 0;
}

}  // namespace npud::shim
