// Estimates what stopping a profiler and writing its trace will take, from what it has recorded.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

namespace npud::shim {

struct Events {
  std::optional<int64_t> operators;  // Absent if they cannot be counted.
  std::optional<int64_t> inputs;     // Likewise.
  int64_t python_calls = 0;
  int64_t label_bytes = 0;
};
// For one thread at a time, which may be any. It never blocks.
using EventCounter = std::function<Events(bool has_shapes)>;

// Where a profiler keeps what it has recorded.
enum class Storage {
  kKineto,  // In memory. Its stop builds a trace of many times that size.
  kMemory,  // In memory. Its stop writes that out.
  kFiles,   // On disk, but for a backlog that its stop writes out.
};

struct Recorded {
  Storage storage = Storage::kKineto;
  Events events;
  bool has_shapes = false;
  bool has_memory_events = false;
  int64_t written_bytes = 0;  // By a profiler that writes as it records.
  int64_t grown_bytes = 0;    // The process's growth, which stands for what cannot be counted.
};

struct StopCost {
  int64_t memory_bytes = 0;  // Beyond what recording has taken.
  int64_t disk_bytes = 0;    // Still to be written.
  int64_t trace_bytes = 0;   // The most that all that was counted or written comes to.
  double stop_s = 0;         // On the job's thread.
  double write_s = 0;
};

// `slowness` is how many times longer work takes here than on the machine that was measured.
StopCost EstimateStop(const Recorded& recorded, double slowness);

// The slowness of one free core. The first call takes some milliseconds.
double CoreSlowness();

}  // namespace npud::shim
