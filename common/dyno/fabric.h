// dynolog's datagrams, which stock PyTorch and msMonitor's plugin send: a 64-bit payload length, a
// type name in 32 bytes, then the payload, all in host order.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

namespace npud::dyno::fabric {

inline constexpr size_t kHeaderBytes = 40;
inline constexpr size_t kMaxDatagramBytes = 16384;

// Every pid here is the sender's claim.
struct Context {
  int32_t pid = 0;
  int64_t job_id = 0;
};

struct Poll {
  bool takes_trace = false;
  int32_t pid = 0;
  int64_t job_id = 0;
};

enum class State { kUninitialized = -1, kIdle = 0, kRunning = 1, kReady = 2 };

struct Status {
  bool of_monitor = false;
  State state = State::kUninitialized;
  int32_t step = -1;
  int32_t start_step = -1;
  int32_t stop_step = -1;
};

// What npu-monitor reports for one kind of activity on one device.
struct Record {
  std::string json;
  std::string kind;  // Empty unless the record names both its kind and its device.
  int64_t device = 0;
  std::string domain;  // Of a marker.
  std::optional<double> duration;
};

using Datagram = std::variant<Context, Poll, Status, Record>;

// Fields that are missing or malformed stay empty.
Record ParseRecord(std::string_view json);
// Nothing for an unknown type, or lengths that disagree.
std::optional<Datagram> Decode(std::string_view bytes);

std::string ContextReply(int32_t process_count);
// `config` is empty when there is nothing to do.
std::string PollReply(std::string_view config);

}  // namespace npud::dyno::fabric
