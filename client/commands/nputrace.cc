#include "client/capture/rules.h"
#include "client/capture/start.h"
#include "client/capture/trace_flags.h"
#include "client/commands/commands.h"

namespace npud {

Command NputraceCommand() {
  std::vector<Flag> flags = StartFlags();
  for (Flag& flag : TraceFlags()) flags.push_back(std::move(flag));
  for (Flag& flag : RuleFlags()) flags.push_back(std::move(flag));
  return {"nputrace", "Capture a profile from running jobs", std::move(flags),
          "  npuctl nputrace --start-step 10 --iterations 2\n"
          "  npuctl nputrace --iterations 3 --rank-list 0-3 --record-shapes --wait\n"
          "  npuctl nputrace --iterations 2 --profiler-level Level1 --analyse --log-file /tmp/out\n"
          "  npuctl nputrace --duration-ms 500 --pids 4242\n"
          "  npuctl nputrace --when-slower 1.5 --iterations 2\n"
          "  npuctl nputrace --certs-dir certs --slurm-job 4242 --iterations 2 --fetch traces",
          [](const Arguments& arguments) {
            return AsksForRule(arguments) ? AddRule(arguments) : StartCapture(arguments);
          }};
}

}  // namespace npud
