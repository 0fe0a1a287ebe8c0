#include "shim/native/stop_cost.h"

#include <algorithm>
#include <ctime>
#include <map>
#include <string>

namespace npud::shim {
namespace {

// What one event or byte adds. `scripts/bench.sh costs` measures these.
struct Rate {
  double memory_bytes = 0;
  double disk_bytes = 0;
  double stop_us = 0;
  double write_us = 0;
};

constexpr Rate kOperator{1500, 290, 4.0, 3.0};
constexpr Rate kInput{480, 35, 1.7, 0.9};
constexpr int64_t kUsualInputs = 8;
constexpr Rate kLabelByte{2, 1, 0.002, 0.005};
// Allocations cannot be counted, so each operator is taken to allocate and free a tensor.
constexpr Rate kMemoryEvents{3700, 600, 9.0, 7.5};
constexpr Rate kPythonCall{1750, 290, 4.0, 2.8};
// For each byte of the process's growth, by Storage. Kineto takes 220 of them for an operator. The
// others were measured on MindSpore on the CPU, and on the framework's side of torch_npu.
constexpr Rate kGrownByte[] = {{8, 1.3, 0.018, 0.014}, {1, 0.5, 0.03, 0}, {0.25, 0.25, 0.003, 0}};

// What TimeReference gave where the rates were measured.
constexpr double kReferenceS = 0.0008;

// Like a profiler's stop, it allocates, compares and frees small objects.
double TimeReference() {
  const auto now = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
  };
  const double began = now();
  std::map<std::string, int> names;
  for (int i = 0; i < 4000; ++i) ++names["a name that is not short " + std::to_string(i * 7919)];
  names.clear();
  return now() - began;
}

}  // namespace

StopCost EstimateStop(const Recorded& recorded, double slowness) {
  Rate total;
  const auto add = [&](const Rate& rate, int64_t count) {
    const auto times = static_cast<double>(count);
    total = {total.memory_bytes + rate.memory_bytes * times,
             total.disk_bytes + rate.disk_bytes * times, total.stop_us + rate.stop_us * times,
             total.write_us + rate.write_us * times};
  };
  const int64_t operators = recorded.events.operators.value_or(0);
  add(kOperator, operators);
  if (recorded.has_shapes) add(kInput, recorded.events.inputs.value_or(operators * kUsualInputs));
  add(kLabelByte, recorded.events.label_bytes);
  if (recorded.has_memory_events) add(kMemoryEvents, operators);
  add(kPythonCall, recorded.events.python_calls);
  const auto counted_bytes = static_cast<int64_t>(total.disk_bytes);
  add(kGrownByte[static_cast<int>(recorded.storage)], recorded.grown_bytes);
  return {.memory_bytes = static_cast<int64_t>(total.memory_bytes),
          .disk_bytes = static_cast<int64_t>(total.disk_bytes),
          .trace_bytes = recorded.written_bytes + counted_bytes + counted_bytes / 8,
          .stop_s = total.stop_us * slowness / 1e6,
          .write_s = total.write_us * slowness / 1e6};
}

double CoreSlowness() {
  static const double slowness = std::clamp(
      std::min({TimeReference(), TimeReference(), TimeReference()}) / kReferenceS, 0.5, 8.0);
  return slowness;
}

}  // namespace npud::shim
