// A request for a capture, and whether this process can meet it. Python publishes what it knows as
// facts beforehand, so that the answer never waits for the GIL.
#pragma once

#include "common/base/expected.h"
#include "ipc/protocol.h"
#include "shim/base/step_counter.h"
#include "shim/native/budget.h"

namespace npud::shim {

inline constexpr char kNoStepsCounted[] =
    "the shim has stopped counting steps (the job's log says why)";

// What Python is given when a capture begins.
struct Request : ipc::Arm {
  bool own = false;           // The job asked for it, and no daemon.
  bool await_data = false;    // The job's exit waits for its data, however long that takes.
  bool await_parser = false;  // The job's exit waits for its parser.
  bool all_threads = false;   // It records them all, and any of them may drive it.
  ipc::Strings warnings;
  std::string output_dir;
  std::string runtime_dir;

  void Fields(auto visit) {
    Arm::Fields(visit);
    visit("own", own);
    visit("await_data", await_data);
    visit("await_parser", await_parser);
    visit("all_threads", all_threads);
    visit("warning", warnings);
    visit("output_dir", output_dir);
    visit("runtime_dir", runtime_dir);
  }
};

// What is known of a profiler once it has started.
struct Recording {
  pid_t thread = 0;
  double paused_s = 0;
  std::string growing_path;            // Of a profiler that writes as it records.
  EventCounter count_events;           // Of one that keeps them in memory, if they can be counted.
  bool buffers_device_events = false;  // It also keeps some that cannot.
};

struct Plan {
  static Plan For(Request request);

  Request request;
  int64_t start_step = -1;
  int64_t iterations = 0;  // 0 for a capture by the clock.
  int64_t warmup = 0;
  int64_t start_roundup = 1;
  bool held = false;                // It waits for the daemon's release.
  bool open_ended = false;          // The job's own code says when it ends.
  bool begins_here = false;         // The job's thread begins it as it arms it.
  bool reaches_any_thread = false;  // An interruption is not limited to the main thread.
  int64_t start_unix_ms = 0;
  Clock::duration duration{};
  Clock::duration max_duration{};
  std::optional<Clock::duration> timeout;
  Budget::Limits limits;
  Recording recording;

  std::string id() const { return request.capture; }
  bool IsOn(const char* option) const;
  // The request, with the numbers that Python reads as they were understood here.
  Request AsUnderstood() const;

  // Whether it has to begin where a step ends.
  bool needs_steps() const {
    return iterations > 0 || start_step >= 0 || warmup > 0 || start_roundup > 1;
  }
};

// Also adds a warning for each option that will be ignored.
Expected<void> CheckAgainstFacts(const ipc::Facts& facts, Plan& plan);

// Fills in what depends on the kind of process, and not on the request.
void AdaptToProcess(const ipc::Facts& facts, bool steps_on_another_thread, Plan& plan);

}  // namespace npud::shim
