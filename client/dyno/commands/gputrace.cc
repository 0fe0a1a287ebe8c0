#include "client/commands/commands.h"
#include "common/request/trace.h"

namespace npud {
namespace {

constexpr char kDynoDurationMs[] = "500";

// It is nputrace, with the names and the defaults of Meta's dyno.
CommandResult RunGputrace(const Arguments& typed) {
  request::OptionSet place(request::TraceTable());
  const Expected<void> set =
      typed.Has("--log-file")
          ? request::SetTracePath(place, typed.Get("--log-file"))
          : Problem{"specify the trace file, for example --log-file /tmp/trace.json"};
  if (!set.ok()) return Invalid(set.error(), "--log-file");
  Arguments arguments = typed;
  auto& values = arguments.values;
  values["--log-file"] = place.Text("log_file");
  if (place.Has("trace_name")) values["--trace-name"] = place.Text("trace_name");
  if (typed.Has("--with-stacks")) values["--with-stack"] = typed.Get("--with-stacks");
  const auto iterations = ParseInteger(typed.Get("--iterations", "-1"));
  if (iterations.ok() && *iterations <= 0) {
    values.erase("--iterations");
    values.emplace("--duration-ms", kDynoDurationMs);
  } else {
    values.erase("--duration-ms");
    values["--start-roundup"] =
        typed.Get("--profile-start-iteration-roundup", place.Text("start_roundup"));
  }
  return RunCapture(arguments);
}

}  // namespace

Command GputraceCommand() {
  const request::OptionSet defaults(request::TraceTable());
  const std::vector<Flag> flags = {
      {"--log-file", "FILE", "Path of the trace file; _<pid> is inserted before .json"},
      {"--duration-ms", "N",
       std::string("Capture for N milliseconds (default: ") + kDynoDurationMs + ")"},
      {"--iterations", "N", "Capture N steps instead of a fixed duration"},
      {"--profile-start-time", "N", "Start at this Unix time, in milliseconds"},
      {"--profile-start-iteration-roundup", "N",
       "Start at the next step number that is a multiple of N (default: " +
           defaults.Text("start_roundup") + ")"},
      {"--job-id", "N", "Select the job with this scheduler job id"},
      {"--pids", "LIST", "Select these processes; the pid of a launcher selects its ranks"},
      {"--process-limit", "N", "Select at most N processes on each host"},
      {"--record-shapes", "", "Record the shapes and types of operator inputs"},
      {"--profile-memory", "", "Record the memory that operators allocate"},
      {"--with-stacks", "", "Record Python call stacks"},
      {"--with-flops", "", "Record the number of floating-point operations"},
      {"--with-modules", "", "Record the module hierarchy"},
      {"--fail-on-no-process", "",
       "Accepted for compatibility with dyno; npuctl always fails if no process matches"}};
  return {"gputrace", "Capture a PyTorch trace, with the flags of Meta's dyno",
          flags + StartFlags(),
          "  npuctl gputrace --log-file /tmp/trace.json --duration-ms 200 --wait", RunGputrace};
}

}  // namespace npud
