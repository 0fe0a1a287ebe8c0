#include "client/commands/commands.h"
#include "common/request/trace.h"

namespace npud {
namespace {

constexpr char kDynoDurationMs[] = "500";

// It is nputrace, with the names and the defaults of Meta's dyno.
CommandResult RunGputrace(const Arguments& typed) {
  request::OptionSet place(request::TraceTable());
  const Expected<void> set = typed.Has("--log-file")
                                 ? request::SetTracePath(place, typed.Get("--log-file"))
                                 : Problem{"say where to write, as in --log-file /tmp/trace.json"};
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
      {"--log-file", "FILE", "The trace; _<pid> goes before .json"},
      {"--duration-ms", "N", std::string("How long to capture (") + kDynoDurationMs + ")"},
      {"--iterations", "N", "Steps to capture instead"},
      {"--profile-start-time", "N", "Start at this time, in ms since the epoch"},
      {"--profile-start-iteration-roundup", "N",
       "Start at the next multiple of this (" + defaults.Text("start_roundup") + ")"},
      {"--job-id", "N", "A job, by its scheduler's id"},
      {"--pids", "LIST", "Processes; a launcher stands for its ranks"},
      {"--process-limit", "N", "At most this many processes on a host"},
      {"--record-shapes", "", "Shapes and types of operator inputs"},
      {"--profile-memory", "", "Operator memory"},
      {"--with-stacks", "", "Python stacks"},
      {"--with-flops", "", "Floating-point operation counts"},
      {"--with-modules", "", "Module hierarchy"},
      {"--fail-on-no-process", "", "Always so; accepted for dyno's sake"}};
  return {"gputrace", "Capture a PyTorch trace, with the flags of Meta's dyno",
          flags + StartFlags(),
          "  npuctl gputrace --log-file /tmp/trace.json --duration-ms 200 --wait", RunGputrace};
}

}  // namespace npud
