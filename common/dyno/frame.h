// dyno's frames: a 32-bit length in host order, then that many bytes of JSON.
#pragma once

#include "common/api/status.h"

namespace npud::dyno {

inline constexpr size_t kHeaderBytes = 4;
inline constexpr size_t kMaxFrameBytes = 1 << 20;
inline constexpr int kMaxNesting = 10;

std::string Frame(std::string_view json);
// The length that a header announces, if it is within the limit.
absl::StatusOr<size_t> BodyBytes(std::string_view header);

struct Call {
  std::string function;
  // Of setKinetOnDemandRequest.
  std::string config;
  std::vector<int64_t> pids;
  int64_t job_id = 0;
  std::optional<int64_t> process_limit;
  // Of dcgmProfPause.
  bool has_duration = false;
};

inline constexpr char kTraceFunction[] = "setKinetOnDemandRequest";

// An error says what is wrong with the JSON.
absl::StatusOr<Call> ParseCall(std::string_view json);
std::string FormatCall(const Call& call);

// What npuctl reads of any dynolog's answer.
struct Answer {
  std::optional<std::string> version;
  bool from_npud = false;
  // From msMonitor's daemon alone, for its whole host.
  std::optional<std::string> trace_state;
  std::string monitor_state;
  int64_t current_step = -1;
  std::vector<int64_t> matched;
  std::vector<int64_t> triggered;
  std::string command_status;
  std::string failure;
  std::string error;  // From npud alone.
};

absl::StatusOr<Answer> ParseAnswer(std::string_view json);

}  // namespace npud::dyno
