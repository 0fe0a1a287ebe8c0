// The contract between npud and a shim: each message, its keys on the wire, and a capture's states.
//
// It grows by addition. A reader skips the types, keys and capabilities that it does not know.
// A false bool, an empty string and an absent optional are left off the wire.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace npud::ipc {

using Strings = std::vector<std::string>;
using Number = std::optional<int64_t>;
// Trace options, by their names in request::TraceTable. A list repeats its name.
using Options = std::vector<std::pair<std::string, std::string>>;

enum class State { kArmed, kRunning, kFinishing, kDone, kPartial, kFailed, kCancelled, kRefused };

inline constexpr std::pair<State, const char*> kStates[] = {
    {State::kArmed, "armed"},         {State::kRunning, "running"},
    {State::kFinishing, "finishing"}, {State::kDone, "done"},
    {State::kPartial, "partial"},     {State::kFailed, "failed"},
    {State::kCancelled, "cancelled"}, {State::kRefused, "refused"}};

std::string_view NameOf(State state);
std::optional<State> StateNamed(std::string_view name);
bool IsFinal(State state);

// A shim's features, and what a daemon accepts from it. A peer that names none is older than
// capabilities, and has the first four.
enum class Capability { kSteps, kCapture, kStacks, kFiles, kRecord, kFinish };

std::string_view NameOf(Capability capability);
bool Offers(const Strings& capabilities, Capability wanted);

// From the shim, whenever they change.
struct Facts {
  static constexpr char kType[] = "facts";
  Strings capabilities;
  std::optional<bool> target;    // A request that names no process includes this one.
  bool confines_output = false;  // It keeps its output within Arm::output_roots.
  std::optional<std::string> step_source;
  Number rank;
  Number world_size;
  std::string command;
  std::string scheduler_job;
  std::string rendezvous;
  Number loopback_namespace;  // Of a rendezvous that only this network namespace can reach.
  std::string backend;
  std::string device;  // A device that takes one capture at a time.
  std::string role;
  // Ray or an inference engine names the job, and the set of ranks in it that this one counts in.
  std::string framework_job;
  std::string group;
  bool is_service = false;  // That job is an engine's, and yields to a Ray job that has started it.
  bool directs = false;     // It runs no model.
  std::string stopped_job;  // The framework_job whose processes it is ending on purpose.

  // With these the shim's own thread answers a request, and does not wait for the GIL.
  std::string obstacle;  // Why no capture can run now.
  std::string backend_version;
  std::optional<bool> accelerator;
  std::optional<bool> ascend_names;  // The profiler takes only some characters in a path.
  std::string refused_in_paths;
  Strings warnings;
  Strings honoured_options;
  bool is_engine = false;
  bool all_threads = false;     // The profiler can record them all, and be driven from any of them.
  bool has_event_loop = false;  // Through which the model's thread can be reached.
  std::string lasting_folder;   // In place of a working folder that goes when the job does.

  void Fields(auto visit) {
    visit("capability", capabilities);
    visit("target", target);
    visit("confines_output", confines_output);
    visit("step_source", step_source);
    visit("rank", rank);
    visit("world_size", world_size);
    visit("command", command);
    visit("scheduler_job", scheduler_job);
    visit("rendezvous", rendezvous);
    visit("loopback_namespace", loopback_namespace);
    visit("backend", backend);
    visit("device", device);
    visit("role", role);
    visit("framework_job", framework_job);
    visit("group", group);
    visit("is_service", is_service);
    visit("directs", directs);
    visit("stopped_job", stopped_job);
    visit("obstacle", obstacle);
    visit("backend_version", backend_version);
    visit("accelerator", accelerator);
    visit("ascend_names", ascend_names);
    visit("refused_in_paths", refused_in_paths);
    visit("warning", warnings);
    visit("option", honoured_options);
    visit("is_engine", is_engine);
    visit("all_threads", all_threads);
    visit("has_event_loop", has_event_loop);
    visit("lasting_folder", lasting_folder);
  }
  bool operator==(const Facts&) const = default;
};

// The shim's first message. It comes with the descriptor of its status page.
struct Hello {
  static constexpr char kType[] = "hello";
  std::string instance;  // The same on each connection of one process.
  int64_t pid = 0;
  Facts facts;

  void Fields(auto visit) {
    visit("instance", instance);
    visit("pid", pid);
    facts.Fields(visit);
  }
};

struct Welcome {
  static constexpr char kType[] = "welcome";
  std::string version;
  Strings capabilities;

  void Fields(auto visit) {
    visit("version", version);
    visit("capability", capabilities);
  }
};

// The shim answers with a Report.
struct Arm {
  static constexpr char kType[] = "arm";
  std::string capture;
  int64_t pid = 0;  // As the daemon sees it, which tells containers apart.
  // Reports repeat these three, so that a restarted daemon can rebuild the capture.
  Number rank_count;
  Number created_unix_ms;
  std::string memo;    // Only the daemon reads it.
  std::string job;     // Its key, for the trace.
  Number total_ranks;  // On all hosts, which may share the output's file system.
  bool hold = false;   // It waits for a Release.
  Strings output_roots;
  Options options;

  void Fields(auto visit) {
    visit("capture", capture);
    visit("pid", pid);
    visit("rank_count", rank_count);
    visit("created_unix_ms", created_unix_ms);
    visit("memo", memo);
    visit("job", job);
    visit("total_ranks", total_ranks);
    visit("hold", hold);
    visit("output_root", output_roots);
    visit("option", options);
  }
};

struct Release {
  static constexpr char kType[] = "release";
  std::string capture;
  int64_t start_step = -1;  // Negative for the start that was asked for.
  int64_t round = 0;        // The Report that answers carries it back.

  void Fields(auto visit) {
    visit("capture", capture);
    visit("start_step", start_step);
    visit("round", round);
  }
};

// What is known of a capture's data so far.
struct Measures {
  Number start_step;
  Number steps_captured;
  Number size_bytes;
  Number pause_us;
  std::string path;
  Strings warnings;

  void Fields(auto visit) {
    visit("start_step", start_step);
    visit("steps_captured", steps_captured);
    visit("size_bytes", size_bytes);
    visit("pause_us", pause_us);
    visit("path", path);
    visit("warning", warnings);
  }
};

// The whole state of a capture in one process. A parser's verdict is one that names no capture.
struct Report : Measures {
  static constexpr char kType[] = "report";
  std::string capture;
  std::optional<State> state;  // Absent if it is one that this reader does not know.
  std::string error;
  bool own = false;  // The job asked for it, and no daemon.
  Number rank_count;
  Number created_unix_ms;
  std::string memo;
  bool held = false;     // It waits for a Release.
  bool stuck = false;    // It has to stop, and the job's thread does not respond.
  bool parsing = false;  // A parser has the data, and the process is free again.
  Number round;

  void Fields(auto visit) {
    visit("capture", capture);
    visit("state", state);
    visit("error", error);
    visit("own", own);
    visit("rank_count", rank_count);
    visit("created_unix_ms", created_unix_ms);
    visit("memo", memo);
    visit("held", held);
    visit("stuck", stuck);
    visit("parsing", parsing);
    visit("round", round);
    Measures::Fields(visit);
  }
};

// Starts the name of a child process's stack, which its pid follows.
inline constexpr char kWorkerPrefix[] = "child process ";

struct Thread {
  std::string name;
  Strings frames;  // Innermost first.
};

// The daemon asks with an empty one. The shim answers "waiting" at once, and then with the threads.
// In between it may send "waiting" with the threads as read without the GIL, which have no names.
struct Stacks {
  static constexpr char kType[] = "stacks";
  bool waiting = false;
  std::vector<Thread> threads;

  void Fields(auto visit) {
    visit("waiting", waiting);
    visit("thread", threads);
  }
};

// From the shim, on each connection. It comes with the descriptor of the memory of ipc/record.h.
struct RecordHandover {
  static constexpr char kType[] = "record";
  void Fields(auto) {}
};

// The daemon asks a rank that hangs. The answer comes with sealed memory that holds the dumps of
// the framework's flight recorders, as a JSON array.
struct Collectives {
  static constexpr char kType[] = "collectives";
  void Fields(auto) {}
};

struct AboutCapture {
  std::string capture;

  void Fields(auto visit) { visit("capture", capture); }
};

struct Cancel : AboutCapture {
  static constexpr char kType[] = "cancel";
};
// Ends a recording as whole, before its time is up.
struct Finish : AboutCapture {
  static constexpr char kType[] = "finish";
};

// Each comes with a socket. On it follow a File for each file and an End; from a parser, also its
// verdict. The daemon answers a File or an End with Taken or Full.
struct FilesHandover : AboutCapture {
  static constexpr char kType[] = "files";
};
struct ParserHandover : AboutCapture {
  static constexpr char kType[] = "parser";
};

// It comes with a read-only descriptor.
struct File {
  static constexpr char kType[] = "file";
  std::string name;  // Relative to the folder that holds End::path.

  void Fields(auto visit) { visit("name", name); }
};

struct End {
  static constexpr char kType[] = "end";
  std::string path;

  void Fields(auto visit) { visit("path", path); }
};

struct Taken {
  static constexpr char kType[] = "taken";
  void Fields(auto) {}
};
struct Full : Taken {
  static constexpr char kType[] = "full";
};

}  // namespace npud::ipc
