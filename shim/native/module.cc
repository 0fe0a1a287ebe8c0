// npushim._native: the binding of the step counter and the agent. _native.pyi states each
// function's contract.
#include <sys/syscall.h>

#include "shim/native/agent.h"
#include "shim/native/kineto_counters.h"
#include "shim/native/kineto_functions.h"
#include "shim/native/optimizer_call.h"
#include "shim/native/parking.h"
#include "shim/native/profile_hooks.h"
#include "shim/native/profiler_leftovers.h"
#include "shim/native/python_stacks.h"
#include "shim/native/python_threads.h"
#include "shim/native/recorder_functions.h"
#include "shim/native/signals.h"
#include "shim/native/utilities.h"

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
PyObject* on_entry = nullptr;
PyObject* on_work = nullptr;
PyObject* wake_event_loop = nullptr;
// Python's queue of pending calls is short, and a main thread may never look at it.
std::atomic<bool> is_call_pending = false;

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

PyObject* RunInterrupt(PyObject*, PyObject*) {
  // Only the job's own exceptions, such as KeyboardInterrupt, get past the handler.
  PyObject* result = Call(on_interrupt);
  if (agent != nullptr) agent->captures.OnInterrupted();
  return result;
}

int RunPendingCall(void*) {
  is_call_pending = false;
  return Ref(RunInterrupt(nullptr, nullptr)) ? 0 : -1;
}

bool Interrupt(Captures::Route route) try {
  using Route = Captures::Route;
  if (route != Route::kMainThread) {
    StartWithGil([route] {
      Py_DecRef(route == Route::kNewThread ? RunInterrupt(nullptr, nullptr)
                                           : Call(wake_event_loop));
      PyErr_Clear();
    });
  }
  if (route == Route::kNewThread || is_call_pending.exchange(true)) return true;
  const bool has_asked = InterruptMainThread(RunPendingCall);
  if (!has_asked) is_call_pending = false;
  return has_asked;
} catch (const std::system_error&) {
  return false;  // The job is at its limit of threads for now.
}

void SetHandlers(PyObject* arguments) {
  PyObject** slots[] = {&on_explicit_step, &on_boundary, &on_interrupt,
                        &on_entry,         &on_work,     &wake_event_loop};
  PyObject* handlers[std::size(slots)];
  Parse(arguments, "OOOOOO", &handlers[0], &handlers[1], &handlers[2], &handlers[3], &handlers[4],
        &handlers[5]);
  for (size_t i = 0; i < std::size(slots); ++i) {
    Py_IncRef(handlers[i]);
    Py_DecRef(std::exchange(*slots[i], handlers[i]));
  }
}

void TrackWork(PyObject* arguments) {
  int sees_work = 0;
  int begin_on_entry = 0;
  Parse(arguments, "pp", &sees_work, &begin_on_entry);
  steps.TrackWork(sees_work != 0, begin_on_entry != 0);
}

PyObject* BeginWork(PyObject*, PyObject*) {
  return steps.BeginWork(false) ? Call(on_work) : None();
}

PyObject* EndWork(PyObject*, PyObject*) { return steps.EndWork() ? Call(on_work) : None(); }

PyObject* EnterStep(PyObject*, PyObject*) {
  return steps.BeginWork(true) ? Call(on_entry) : None();
}

void LeaveStep(PyObject* arguments) {
  int has_failed = 0;
  Parse(arguments, "p", &has_failed);
  steps.EndWork();
  steps.LeaveStep(has_failed != 0);
}

bool IsBetweenSteps(PyObject*) { return steps.is_between_steps(); }

void SetBatch(PyObject* arguments) {
  Batch batch{};
  Parse(arguments, "KKKKK", &batch[kPrefillRequests], &batch[kPrefillTokens],
        &batch[kDecodeRequests], &batch[kDecodeTokens], &batch[kAttendedTokens]);
  steps.SetBatch(batch);
}

void CountExplicitSteps(PyObject* arguments) {
  int directly = 0;
  Parse(arguments, "p", &directly);
  explicit_steps_count = directly != 0;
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

int64_t OptimizerDepth(PyObject*) { return OptimizerCallDepth(); }

int64_t CurrentStep(PyObject*) { return steps.step(); }

void StoreStep(PyObject* arguments) {
  long long step = 0;
  Parse(arguments, "L", &step);
  steps.set_step(step);
}

void SetAlarm(PyObject* arguments) {
  long long step = 0;
  Parse(arguments, "L", &step);
  steps.SetAlarm(step < 0 ? StepCounter::kNever : step);
}

void Publish(PyObject* arguments, PyObject* keywords) {
  unsigned long main_thread = 0;
  Parse(arguments, "k", &main_thread);
  auto facts = FromKeywords<ipc::Facts>(keywords);
  if (agent != nullptr) return agent->connection.SetFacts(std::move(facts));
  const Stacks::Readers stacks{
      [] { return ReadStacksWithoutGil(steps.stepping_thread()); },
      [=] { return ReadPythonStacks(steps.stepping_thread(), main_thread); }};
  agent = new Agent(
      steps,
      {ipc::RuntimeDirs(), main_thread, Interrupt, stacks, SilenceTracerSoon, ReadFlightRecorders},
      std::move(facts));
}

void StartRecorder(PyObject* arguments) {
  int pauses = 1;
  Parse(arguments, "|p", &pauses);
  if (agent != nullptr) agent->recorder.Start(steps, CollectionClock(), KnownLayout(), pauses != 0);
}

void NoteError(PyObject* arguments) {
  const char* error = nullptr;
  Py_ssize_t size = 0;
  Parse(arguments, "s#", &error, &size);
  if (agent != nullptr) agent->recorder.NoteError({error, static_cast<size_t>(size)});
}

void NoteExit(PyObject*) {
  if (agent != nullptr) agent->recorder.NoteExit();
}

void Close(PyObject* arguments) {
  PyObject* reason = nullptr;
  Parse(arguments, "U", &reason);
  Agent* const current = agent;
  if (current == nullptr) return;
  current->Close(Read<std::string>(reason));
  // No thread of ours may be on its way into the interpreter when that shuts down.
  AwaitStartingThreads();
  if (current->stacks.AwaitIdle({})) return;
  WithoutGil([&] { return current->stacks.AwaitIdle(std::chrono::seconds(1)); });
}

void ParkWriters(PyObject*) { ParkThreads(); }

std::optional<Request> ArmOwn(PyObject* arguments, PyObject* keywords) {
  int begin_here = 0;
  Parse(arguments, "p", &begin_here);
  const auto request = FromKeywords<Request>(keywords);
  Agent* const current = agent;
  if (current == nullptr) Raise({"the shim is off"});
  return OrRaise(WithoutGil([&] { return current->captures.ArmOwn(request, begin_here != 0); }));
}

std::optional<Request> Claim(PyObject* arguments) {
  int at_boundary = 0;
  int at_entry = 0;
  Parse(arguments, "p|p", &at_boundary, &at_entry);
  return agent != nullptr ? agent->captures.Claim(at_boundary != 0, at_entry != 0) : std::nullopt;
}

std::optional<ipc::Report> ReadReport(PyObject* arguments) {
  const char* id = nullptr;
  Parse(arguments, "s", &id);
  if (agent == nullptr) return std::nullopt;
  return agent->captures.With([&](CaptureTracker& tracker) { return tracker.report(id); });
}

std::optional<Outcome> StopRequest(PyObject*) {
  if (agent == nullptr) return std::nullopt;
  return agent->captures.With([](CaptureTracker& tracker) { return tracker.stop_request(); });
}

bool MustRestart(PyObject*) {
  return agent != nullptr &&
         agent->captures.With([](CaptureTracker& tracker) { return tracker.must_restart(); });
}

std::pair<std::string, Outcome> ParseOutcome(PyObject* arguments) {
  const char* id = nullptr;
  PyObject* state = nullptr;
  PyObject* reason = nullptr;
  Parse(arguments, "sUU", &id, &state, &reason);
  return {id, {Read<ipc::State>(state), Read<std::string>(reason)}};
}

void RequestStop(PyObject* arguments) {
  const auto stop = ParseOutcome(arguments);
  if (agent == nullptr) return;
  agent->captures.Change(
      [&](CaptureTracker& tracker) { tracker.RequestStop(stop.first, stop.second, Clock::now()); });
}

template <Transition transition>
void Apply(PyObject* arguments, PyObject* keywords) {
  const char* id = nullptr;
  Parse(arguments, "s", &id);
  const auto measures = FromKeywords<ipc::Measures>(keywords);
  if (agent == nullptr) return;
  const auto apply = [&](auto& tracker) { tracker.Apply(id, transition, measures, Clock::now()); };
  transition == Transition::kProgress ? agent->captures.With(apply) : agent->captures.Change(apply);
}

void DescribeRecording(PyObject* arguments) {
  Recording recording{.thread = static_cast<pid_t>(syscall(SYS_gettid))};
  PyObject* growing_path = nullptr;
  int is_kineto = 0;
  int buffers_device_events = 0;
  PyObject* hook = nullptr;
  Parse(arguments, "dUppO", &recording.paused_s, &growing_path, &is_kineto, &buffers_device_events,
        &hook);
  recording.growing_path = Read<std::string>(growing_path);
  recording.buffers_device_events = buffers_device_events != 0;
  if (is_kineto != 0) recording.count_events = FindKinetoCounters(hook);
  if (agent != nullptr) agent->captures.With([&](auto& tracker) { tracker.Describe(recording); });
}

Captures::Estimate Estimate(PyObject*) {
  return agent != nullptr ? agent->captures.estimate() : Captures::Estimate{};
}

int64_t ThreadClock(PyObject*) {
  clockid_t clock = 0;
  pthread_getcpuclockid(pthread_self(), &clock);
  return clock;
}

void WatchWriter(PyObject*) {
  if (agent != nullptr) agent->captures.WatchWriter(static_cast<clockid_t>(ThreadClock(nullptr)));
}

void End(PyObject* arguments, PyObject* keywords) {
  const auto end = ParseOutcome(arguments);
  const auto measures = FromKeywords<ipc::Measures>(keywords);
  if (agent == nullptr) return;
  agent->captures.Change(
      [&](CaptureTracker& tracker) { tracker.End(end.first, end.second, measures); });
}

void FailCapture(PyObject* arguments) {
  const char* reason = nullptr;
  Parse(arguments, "s", &reason);
  if (agent == nullptr) return;
  agent->captures.Change([&](CaptureTracker&) { agent->captures.Fail(reason); });
}

template <typename Handover>
void HandOver(PyObject* arguments) {
  const char* id = nullptr;
  int socket = -1;
  Parse(arguments, "si", &id, &socket);
  if (agent != nullptr) agent->captures.HandOver(ToMessage(Handover{{id}}), socket);
}

bool AddAgentFunctions(PyObject* module) {
  static PyMethodDef methods[] = {
      {"step", Step, METH_NOARGS,
       "step()\n--\n\nMarks the end of one iteration of the job's loop."},
      {"tick", Tick, METH_NOARGS, nullptr},
      {"begin_work", BeginWork, METH_NOARGS, nullptr},
      {"end_work", EndWork, METH_NOARGS, nullptr},
      {"enter_step", EnterStep, METH_NOARGS, nullptr},
      {"run_interrupt", RunInterrupt, METH_NOARGS, nullptr},
      Method<LeaveStep>("leave_step"),
      Method<TrackWork>("track_work"),
      Method<IsBetweenSteps>("is_between_steps"),
      Method<SetBatch>("set_batch"),
      {"set_steady", SetSteady, METH_O, nullptr},
      Method<SetHandlers>("set_handlers"),
      Method<CountExplicitSteps>("count_explicit_steps"),
      Method<OptimizerCall>("optimizer_call"),
      Method<OptimizerDepth>("optimizer_depth"),
      Method<CurrentStep>("current_step"),
      Method<StoreStep>("store_step"),
      Method<SetAlarm>("set_alarm"),
      Method<Publish>("publish"),
      Method<StartRecorder>("start_recorder"),
      Method<NoteError>("note_error"),
      Method<NoteExit>("note_exit"),
      Method<Close>("close"),
      Method<ParkWriters>("park_writers"),
      Method<ArmOwn>("arm"),
      Method<Claim>("claim"),
      Method<ReadReport>("report"),
      Method<StopRequest>("stop_request"),
      Method<MustRestart>("must_restart"),
      Method<RequestStop>("request_stop"),
      Method<Apply<Transition::kProgress>>("progress"),
      Method<Apply<Transition::kWarmingUp>>("warming_up"),
      Method<Apply<Transition::kRecording>>("recording"),
      Method<Apply<Transition::kDiscarded>>("discarded"),
      Method<Apply<Transition::kStopping>>("stopping"),
      Method<Apply<Transition::kWriting>>("writing"),
      Method<Apply<Transition::kParsing>>("parsing"),
      Method<DescribeRecording>("describe_recording"),
      Method<Estimate>("estimate"),
      Method<ThreadClock>("thread_clock"),
      Method<WatchWriter>("watch_writer"),
      Method<End>("end"),
      Method<FailCapture>("fail_capture"),
      Method<HandOver<ipc::FilesHandover>>("hand_over_files"),
      Method<HandOver<ipc::ParserHandover>>("hand_over_parser"),
      {},
  };
  return PyModule_AddFunctions(module, methods) == 0;
}

// Each state is a constant, under its name in capitals.
bool AddConstants(PyObject* module) {
  for (const auto& [state, name] : ipc::kStates) {
    std::string capitals(name);
    for (char& letter : capitals) letter = static_cast<char>(letter - 'a' + 'A');
    if (PyModule_AddStringConstant(module, capitals.c_str(), name) != 0) return false;
  }
  return PyModule_AddStringConstant(module, "VERSION", NPUD_VERSION) == 0;
}

// Native code may fork without the GIL, while another thread makes the agent.
thread_local Agent* forking_agent = nullptr;

void BeforeFork() {
  forking_agent = agent;
  if (forking_agent != nullptr) forking_agent->connection.BeforeFork();
}

void AfterForkInParent() {
  if (forking_agent != nullptr) forking_agent->connection.AfterForkInParent();
}

void AfterForkInChild() {
  if (forking_agent != nullptr) {
    forking_agent->connection.AfterForkInChild();
    forking_agent->recorder.AfterForkInChild();
  }
  agent = nullptr;
  ForgetHeldSignals();
  ForgetStartingThreads();
  is_call_pending = false;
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
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "npushim._native", nullptr, -1};
  Ref module(PyModule_Create(&definition));
  const bool is_ready = module && PreparePythonStacks() && PreparePythonValues(module.get()) &&
                        AddAgentFunctions(module.get()) && AddUtilities(module.get()) &&
                        AddProfileHookFunctions(module.get()) &&
                        AddLeftoverFunctions(module.get()) && AddKinetoFunctions(module.get()) &&
                        AddSignalFunctions(module.get()) && AddRecorderFunctions(module.get()) &&
                        AddConstants(module.get());
  return is_ready ? module.release() : nullptr;
}
