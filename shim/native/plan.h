// A request from the daemon, and whether this process can meet it. Python publishes what it knows
// as facts beforehand, so that the answer never waits for the GIL.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ipc/message.h"
#include "shim/native/step_counter.h"

namespace npud::shim {

struct Plan {
  static Plan FromArm(const ipc::Message& arm);

  ipc::Message arm;
  std::string id;
  int64_t start_step = -1;
  int64_t iterations = 0;  // 0 for a capture by the clock.
  int64_t warmup = 0;
  int64_t start_roundup = 1;
  bool held = false;         // It waits for the daemon's release.
  bool open_ended = false;   // The job's own code says when it ends.
  bool begins_here = false;  // The job's thread begins it as it arms it.
  int64_t start_unix_ms = 0;
  Clock::duration duration{};
  Clock::duration max_duration{};
  std::optional<Clock::duration> timeout;
  int64_t storage_limit_bytes = INT64_MAX;
  std::string output_dir;
  std::vector<std::string> warnings;

  // The arm message for Python, with the numbers that it reads as they were understood here.
  ipc::Message AsRequest() const;

  // Whether it has to begin where a step ends.
  bool needs_steps() const {
    return iterations > 0 || start_step >= 0 || warmup > 0 || start_roundup > 1;
  }
};

// Returns the reason to refuse `plan`, or "". Adds a warning for each option that will be ignored.
std::string CheckAgainstFacts(const ipc::Message& facts, Plan& plan);

}  // namespace npud::shim
