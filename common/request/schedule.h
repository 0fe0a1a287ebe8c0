// The windows of a capture that a job takes by itself, in torch.profiler.schedule's terms.
#pragma once

#include "common/request/trace.h"

namespace npud::request {

// Window k begins its warm-up after first + k * period steps.
struct Schedule {
  int64_t first = 0;
  int64_t period = 0;
  int64_t count = 1;  // 0 means without end.
};

// Moves the start out of `trace`, and --active into it. `default_skip` is used if neither
// --skip-first nor --start-step is given.
Expected<Schedule> MakeSchedule(const OptionSet& schedule, OptionSet& trace, int64_t default_skip);

}  // namespace npud::request
