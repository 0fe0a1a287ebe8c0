#include "common/request/schedule.h"

namespace npud::request {

Expected<Schedule> MakeSchedule(const OptionSet& schedule, OptionSet& trace, int64_t default_skip) {
  if (schedule.Has("active")) {
    if (trace.Has("iterations") && trace.Text("iterations") != schedule.Text("active")) {
      return Problem{"--active and --iterations mean the same; give one of them"};
    }
    if (const auto set = trace.Set("iterations", schedule.Text("active")); !set.ok()) {
      return set.problem();
    }
  }
  const int64_t wait = schedule.Integer("wait");
  const int64_t warmup = trace.Integer("warmup");
  Schedule result{.period = wait + warmup + trace.Integer("iterations"),
                  .count = schedule.Integer("repeat")};
  if (!trace.Has("iterations") && (result.count != 1 || wait > 0)) {
    return Problem{"--repeat and --wait count steps, so they need --iterations"};
  }
  if (trace.Integer("start_step") < 0) {
    result.first = schedule.Has("skip_first") ? schedule.Integer("skip_first") : default_skip;
    if (!schedule.IsOn("skip_first_wait")) result.first += wait;
    result.first = RoundUp(result.first + warmup, trace.Integer("start_roundup")) - warmup;
  } else if (schedule.Has("skip_first")) {
    return Problem{"--skip-first and --start-step both set the start; give one of them"};
  } else {
    result.first = trace.Integer("start_step") - warmup;
  }
  if (result.first < 0) {
    return Problem{
        "--warmup runs before --start-step, so --warmup cannot be larger than --start-step"};
  }
  trace.Erase("start_step");
  trace.Erase("start_roundup");
  return result;
}

}  // namespace npud::request
