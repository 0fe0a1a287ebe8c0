// npushim._native: the binding alone. _native.pyi states each function's contract.
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <malloc.h>
#include <unistd.h>

#include <exception>

#include "common/base/json_check.h"
#include "common/request/config_file.h"
#include "ipc/launch.h"
#include "ipc/local_socket.h"
#include "shim/native/agent.h"
#include "shim/native/kineto_result.h"
#include "shim/native/optimizer_call.h"
#include "shim/native/output_folder.h"
#include "shim/native/own_request.h"
#include "shim/native/python_stacks.h"

namespace npud::shim {
namespace {

// All of this is guarded by the GIL. The agent is leaked: at exit its thread may be inside a call
// to a hung file system, and in the child of a fork it does not exist.
StepCounter steps;
Agent* agent = nullptr;
bool explicit_steps_count = false;
PyObject* on_explicit_step = nullptr;
PyObject* on_boundary = nullptr;
PyObject* on_interrupt = nullptr;

// Thrown where a Python exception is already set.
struct PythonError {};

struct Decref {
  void operator()(PyObject* object) const { Py_DecRef(object); }
};
using Ref = std::unique_ptr<PyObject, Decref>;

Ref Checked(PyObject* object) {
  if (object == nullptr) throw PythonError();
  return Ref(object);
}

// Python's headers from 3.12 on treat None as immortal, which it is not in 3.8.
PyObject* None() {
  Py_IncRef(Py_None);
  return Py_None;
}

template <typename... Outputs>
void Parse(PyObject* arguments, const char* format, Outputs... outputs) {
  if (PyArg_ParseTuple(arguments, format, outputs...) == 0) throw PythonError();
}

// The file system encoding lets any path make the round trip.
std::string ToString(PyObject* text) {
  const Ref bytes = Checked(PyUnicode_EncodeFSDefault(text));
  return {PyBytes_AsString(bytes.get()), static_cast<size_t>(PyBytes_Size(bytes.get()))};
}

Ref FromString(const std::string& text) {
  return Checked(
      PyUnicode_DecodeFSDefaultAndSize(text.data(), static_cast<Py_ssize_t>(text.size())));
}

std::vector<std::string> ToStrings(PyObject* list) {
  std::vector<std::string> strings;
  for (Py_ssize_t i = 0; i < PyList_Size(list); ++i) {
    strings.push_back(ToString(PyList_GetItem(list, i)));
  }
  if (PyErr_Occurred() != nullptr) throw PythonError();
  return strings;
}

PyObject* FromStrings(const std::vector<std::string>& strings) {
  Ref list = Checked(PyList_New(0));
  for (const std::string& text : strings) {
    if (PyList_Append(list.get(), FromString(text).get()) != 0) throw PythonError();
  }
  return list.release();
}

// Fields cross as a flat list: key, value, key, value.
ipc::Message ToMessage(const char* type, PyObject* list) {
  const std::vector<std::string> strings = ToStrings(list);
  ipc::Message message(type);
  for (size_t i = 0; i + 1 < strings.size(); i += 2) message.Add(strings[i], strings[i + 1]);
  return message;
}

PyObject* FromMessage(const ipc::Message& message) {
  std::vector<std::string> strings;
  for (const auto& [key, value] : message.fields()) strings.insert(strings.end(), {key, value});
  return FromStrings(strings);
}

template <typename Function>
auto WithoutGil(Function function) {
  PyThreadState* thread = PyEval_SaveThread();
  std::optional<decltype(function())> result;
  std::exception_ptr error;
  try {
    result = function();
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  // Not in a destructor: during shutdown this call ends the thread, by unwinding.
  PyEval_RestoreThread(thread);
  if (error) std::rethrow_exception(error);
  return *std::move(result);
}

PyObject* Call(PyObject* handler) {
  if (handler == nullptr) return None();
  Py_IncRef(handler);  // It may replace itself.
  PyObject* result = PyObject_CallObject(handler, nullptr);
  Py_DecRef(handler);
  return result;
}

PyObject* Tick(PyObject*, PyObject*) { return steps.Advance() ? Call(on_boundary) : None(); }

PyObject* Step(PyObject*, PyObject*) {
  return explicit_steps_count ? Tick(nullptr, nullptr) : Call(on_explicit_step);
}

int RunInterrupt(void*) {
  // Only the job's own exceptions, such as KeyboardInterrupt, get past the handler.
  PyObject* result = Call(on_interrupt);
  if (agent != nullptr) agent->OnInterrupted();
  Py_DecRef(result);
  return result == nullptr ? -1 : 0;
}

PyObject* SetHandlers(PyObject* arguments) {
  PyObject* handlers[3];
  Parse(arguments, "OOO", &handlers[0], &handlers[1], &handlers[2]);
  PyObject** slots[] = {&on_explicit_step, &on_boundary, &on_interrupt};
  for (int i = 0; i < 3; ++i) {
    Py_IncRef(handlers[i]);
    Py_DecRef(std::exchange(*slots[i], handlers[i]));
  }
  return None();
}

PyObject* CountExplicitSteps(PyObject* arguments) {
  int directly = 0;
  Parse(arguments, "p", &directly);
  explicit_steps_count = directly != 0;
  return None();
}

PyObject* OptimizerCall(PyObject* arguments) {
  PyObject* inner = nullptr;
  PyObject* after = nullptr;
  Parse(arguments, "OO", &inner, &after);
  return NewOptimizerCall(inner, after, Tick);
}

PyObject* SetSteady(PyObject*, PyObject* optimizer) {
  SetSteadyOptimizer(optimizer != Py_None ? optimizer : nullptr);
  return None();
}

PyObject* OptimizerDepth(PyObject*) { return PyLong_FromLong(OptimizerCallDepth()); }

PyObject* CurrentStep(PyObject*) { return PyLong_FromLongLong(steps.step()); }

PyObject* StoreStep(PyObject* arguments) {
  long long step = 0;
  Parse(arguments, "L", &step);
  steps.set_step(step);
  return None();
}

PyObject* Publish(PyObject* arguments) {
  PyObject* list = nullptr;
  unsigned long main_thread = 0;
  Parse(arguments, "Ok", &list, &main_thread);
  ipc::Message facts = ToMessage("facts", list);
  if (agent != nullptr) {
    agent->SetFacts(std::move(facts));
  } else {
    const auto interrupt = [] { return Py_AddPendingCall(RunInterrupt, nullptr) == 0; };
    const auto stacks = [=] { return ReadPythonStacks(steps.stepping_thread(), main_thread); };
    agent =
        new Agent(steps, {ipc::RuntimeDirs(), main_thread, interrupt, stacks}, std::move(facts));
  }
  return None();
}

PyObject* Claim(PyObject* arguments) {
  int at_boundary = 0;
  Parse(arguments, "p", &at_boundary);
  const auto request = agent != nullptr ? agent->Claim(at_boundary != 0) : std::nullopt;
  return FromMessage(request.value_or(ipc::Message()));
}

PyObject* SetAlarm(PyObject* arguments) {
  long long step = 0;
  Parse(arguments, "L", &step);
  steps.SetAlarm(step < 0 ? StepCounter::kNever : step);
  return None();
}

PyObject* ReadOwnLaunch(PyObject* arguments) {
  PyObject* command = nullptr;
  Parse(arguments, "O", &command);
  std::vector<std::string> environment;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    environment.emplace_back(*entry);
  }
  const ipc::Launch launch = ipc::ReadLaunch(environment, ToStrings(command));
  ipc::Message fields;
  fields.Set("scheduler_job", launch.scheduler_job).Set("rendezvous", launch.rendezvous);
  fields.Set("program", launch.program);
  if (launch.rank) fields.Set("rank", *launch.rank);
  if (launch.world_size) fields.Set("world_size", *launch.world_size);
  if (launch.is_namespaced) fields.Set("is_namespaced", 1);
  if (launch.is_launcher) fields.Set("is_launcher", 1);
  return FromMessage(fields);
}

PyObject* IsLocal(PyObject* arguments) {
  PyObject* rendezvous = nullptr;
  Parse(arguments, "U", &rendezvous);
  return PyBool_FromLong(ipc::IsLocalRendezvous(ToString(rendezvous)) ? 1 : 0);
}

PyObject* ReadOwnOptions(PyObject* arguments) {
  PyObject* list = nullptr;
  Parse(arguments, "O", &list);
  return FromMessage(ReadOptions(ToMessage("options", list)));
}

PyObject* ReadOwnConfig(PyObject* arguments) {
  PyObject* list = nullptr;
  int is_mindspore = 0;
  Parse(arguments, "Op", &list, &is_mindspore);
  return FromMessage(ReadConfigEntries(ToMessage("config", list), is_mindspore != 0));
}

PyObject* TidyConfig(PyObject* arguments) {
  const char* bytes = nullptr;
  Py_ssize_t size = 0;
  Parse(arguments, "y#", &bytes, &size);
  const std::string text = request::TidyConfigText({bytes, static_cast<size_t>(size)});
  return PyUnicode_FromStringAndSize(text.data(), static_cast<Py_ssize_t>(text.size()));
}

PyObject* ArmOwn(PyObject* arguments) {
  PyObject* list = nullptr;
  int begin_here = 0;
  Parse(arguments, "Op", &list, &begin_here);
  const ipc::Message arm = ToMessage("arm", list);
  Agent* const current = agent;
  if (current == nullptr) return FromStrings({"error", "the shim is off"});
  return FromMessage(WithoutGil([&] { return current->ArmOwn(arm, begin_here != 0); }));
}

PyObject* ReadReport(PyObject* arguments) {
  const char* id = nullptr;
  Parse(arguments, "s", &id);
  return FromMessage(agent != nullptr ? agent->Report(id) : ipc::Message());
}

PyObject* StopRequest(PyObject*) {
  const auto stop = agent != nullptr ? agent->StopRequest() : std::nullopt;
  return stop ? FromStrings({stop->state, stop->reason}) : FromStrings({});
}

PyObject* RequestStop(PyObject* arguments) {
  const char* id = nullptr;
  const char* state = nullptr;
  const char* reason = nullptr;
  Parse(arguments, "sss", &id, &state, &reason);
  if (agent != nullptr) agent->RequestStop(id, {state, reason});
  return None();
}

PyObject* Update(PyObject* arguments) {
  const char* id = nullptr;
  PyObject* list = nullptr;
  Parse(arguments, "sO", &id, &list);
  if (agent != nullptr) agent->Update(id, ToMessage("report", list));
  return None();
}

PyObject* HandOver(PyObject* arguments) {
  const char* type = nullptr;
  const char* id = nullptr;
  int socket = -1;
  Parse(arguments, "ssi", &type, &id, &socket);
  if (agent != nullptr) agent->HandOver(type, id, socket);
  return None();
}

PyObject* SendMessage(PyObject* arguments) {
  int socket = -1;
  const char* type = nullptr;
  PyObject* list = nullptr;
  int attachment = -1;
  Parse(arguments, "isOi", &socket, &type, &list, &attachment);
  const ipc::Transfer transfer = ipc::Send(socket, ToMessage(type, list), attachment);
  return PyBool_FromLong(transfer == ipc::Transfer::kDone ? 1 : 0);
}

PyObject* Close(PyObject* arguments) {
  PyObject* reason = nullptr;
  Parse(arguments, "U", &reason);
  Agent* const current = agent;
  if (current == nullptr) return None();
  current->Close(ToString(reason));
  // No thread of ours may be on its way into the interpreter when that shuts down.
  if (current->IsReadingStacks()) {
    WithoutGil([&] {
      current->AwaitStacks();
      return true;
    });
  }
  return None();
}

int Raise(void* error) {
  const Ref value(static_cast<PyObject*>(error));
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(value.get())), value.get());
  return -1;
}

PyObject* RaiseWhenFreed(PyObject*, PyObject* error) {
  Py_IncRef(error);
  return PyCapsule_New(error, nullptr, [](PyObject* capsule) {
    Py_AddPendingCall(Raise, PyCapsule_GetPointer(capsule, nullptr));
  });
}

PyObject* SkipEarlierExitHandlers(PyObject*) {
  const auto leave = [](int status, void*) {
    std::fflush(nullptr);
    _exit(status);
  };
  on_exit(leave, nullptr);  // Handlers run newest first.
  return None();
}

PyObject* PrepareFolder(PyObject* arguments) {
  PyObject* path = nullptr;
  Parse(arguments, "U", &path);
  const std::string requested = ToString(path);
  const OutputFolder folder = WithoutGil([&] { return PrepareOutputFolder(requested, {}); });
  return FromString(folder.error).release();
}

PyObject* Room(PyObject* arguments) {
  PyObject* text = nullptr;
  Parse(arguments, "U", &text);
  const std::string path = ToString(text);
  const auto [used, disk, memory] = WithoutGil([&] {
    return std::array<long long, 3>{TreeBytes(path), FreeDiskBytes(path), FreeMemoryBytes()};
  });
  return Py_BuildValue("LLL", used, disk, memory);
}

PyObject* CheckJsonFile(PyObject* arguments) {
  int fd = -1;
  PyObject* list = nullptr;
  Parse(arguments, "iO", &fd, &list);
  const std::vector<std::string> prefixes = ToStrings(list);
  const JsonCheck check = WithoutGil([&] { return CheckJson(fd, prefixes); });
  const Ref counts = Checked(PyList_New(0));
  for (const int64_t count : check.counts) {
    PyList_Append(counts.get(), Checked(PyLong_FromLongLong(count)).get());
  }
  return Py_BuildValue("LO", check.valid ? -1LL : check.bytes_read, counts.get());
}

PyObject* SaveKineto(PyObject* arguments) {
  PyObject* instance = nullptr;
  unsigned long long start_ns = 0;
  PyObject* text = nullptr;
  Parse(arguments, "OKU", &instance, &start_ns, &text);
  const std::string path = ToString(text);
  // A pybind11 instance holds the address of its C++ object right after the header.
  const auto result = KinetoResult::From(*reinterpret_cast<void**>(instance + 1), start_ns);
  const bool saved = result && WithoutGil([&] {
                       if (!result->Save(path)) return false;
                       result->Clear();
                       malloc_trim(0);
                       return true;
                     });
  return PyBool_FromLong(saved ? 1 : 0);
}

// No C++ exception may reach the interpreter.
template <PyObject* (*function)(PyObject*)>
PyObject* Bound(PyObject*, PyObject* arguments) {
  try {
    return function(arguments);
  } catch (const PythonError&) {
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

PyMethodDef methods[] = {
    {"step", Step, METH_NOARGS, "step()\n--\n\nMarks the end of one iteration of the job's loop."},
    {"tick", Tick, METH_NOARGS, nullptr},
    {"set_handlers", Bound<SetHandlers>, METH_VARARGS, nullptr},
    {"count_explicit_steps", Bound<CountExplicitSteps>, METH_VARARGS, nullptr},
    {"optimizer_call", Bound<OptimizerCall>, METH_VARARGS, nullptr},
    {"set_steady", SetSteady, METH_O, nullptr},
    {"optimizer_depth", Bound<OptimizerDepth>, METH_NOARGS, nullptr},
    {"current_step", Bound<CurrentStep>, METH_NOARGS, nullptr},
    {"store_step", Bound<StoreStep>, METH_VARARGS, nullptr},
    {"publish", Bound<Publish>, METH_VARARGS, nullptr},
    {"claim", Bound<Claim>, METH_VARARGS, nullptr},
    {"stop_request", Bound<StopRequest>, METH_NOARGS, nullptr},
    {"request_stop", Bound<RequestStop>, METH_VARARGS, nullptr},
    {"update", Bound<Update>, METH_VARARGS, nullptr},
    {"set_alarm", Bound<SetAlarm>, METH_VARARGS, nullptr},
    {"read_launch", Bound<ReadOwnLaunch>, METH_VARARGS, nullptr},
    {"is_local_rendezvous", Bound<IsLocal>, METH_VARARGS, nullptr},
    {"read_options", Bound<ReadOwnOptions>, METH_VARARGS, nullptr},
    {"read_config", Bound<ReadOwnConfig>, METH_VARARGS, nullptr},
    {"tidy_config", Bound<TidyConfig>, METH_VARARGS, nullptr},
    {"arm", Bound<ArmOwn>, METH_VARARGS, nullptr},
    {"report", Bound<ReadReport>, METH_VARARGS, nullptr},
    {"hand_over", Bound<HandOver>, METH_VARARGS, nullptr},
    {"send", Bound<SendMessage>, METH_VARARGS, nullptr},
    {"close", Bound<Close>, METH_VARARGS, nullptr},
    {"raise_when_freed", RaiseWhenFreed, METH_O, nullptr},
    {"skip_earlier_exit_handlers", Bound<SkipEarlierExitHandlers>, METH_NOARGS, nullptr},
    {"prepare_folder", Bound<PrepareFolder>, METH_VARARGS, nullptr},
    {"room", Bound<Room>, METH_VARARGS, nullptr},
    {"check_json", Bound<CheckJsonFile>, METH_VARARGS, nullptr},
    {"save_kineto", Bound<SaveKineto>, METH_VARARGS, nullptr},
    {nullptr, nullptr, 0, nullptr},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "npushim._native", nullptr, -1, methods};

// Native code may fork without the GIL, while another thread makes the agent.
thread_local Agent* forking_agent = nullptr;

void BeforeFork() {
  forking_agent = agent;
  if (forking_agent != nullptr) forking_agent->BeforeFork();
}

void AfterForkInParent() {
  if (forking_agent != nullptr) forking_agent->AfterForkInParent();
}

void AfterForkInChild() {
  if (forking_agent != nullptr) forking_agent->AfterForkInChild();
  agent = nullptr;
  explicit_steps_count = false;
  SetSteadyOptimizer(nullptr);
  steps.SetAlarm(StepCounter::kNever);
}

}  // namespace
}  // namespace npud::shim

PyMODINIT_FUNC PyInit__native() {
  using namespace npud::shim;
  static const int fork_handlers = pthread_atfork(BeforeFork, AfterForkInParent, AfterForkInChild);
  if (fork_handlers != 0) return PyErr_NoMemory();
  if (!PreparePythonStacks()) return nullptr;
  PyObject* module = PyModule_Create(&definition);
  if (module != nullptr) PyModule_AddStringConstant(module, "VERSION", NPUD_VERSION);
  return module;
}
