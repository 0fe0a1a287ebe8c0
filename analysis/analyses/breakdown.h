// One side of a comparison: a profile's time and memory, by each thing that can be compared.
#pragma once

#include "analysis/analyses/operators.h"
#include "analysis/analyses/overall.h"

namespace npud::analysis {

struct Call {
  std::string name;
  std::string shape;
  double us = 0;
};

// An operator's time is that of the kernels that it launched; on the CPU, its own.
struct Breakdown {
  explicit Breakdown(const Profile& profile);

  Platform platform;
  size_t step_count;
  bool has_process_memory;
  bool has_clock_jump;
  std::vector<std::string> notes;
  std::vector<Metric> overall;
  std::vector<Call> calls;  // Of the outermost operators, in order.
  Totals operators;
  Totals modules;  // By their path. Forward only.
  Totals kernels;
  Totals communication;
  Totals memory;  // In bytes, where the others have microseconds.
  Totals host_calls;
};

}  // namespace npud::analysis
