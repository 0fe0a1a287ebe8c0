// Events that the daemon counts for its metrics.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>

namespace npud {

struct Counters {
  std::atomic<int64_t> refused_requests = 0;
  std::atomic<int64_t> refused_connections = 0;
  std::atomic<int64_t> refused_over_limit = 0;

  // npu-monitor's records, by kind and device. Loop thread only.
  struct Records {
    int64_t count = 0;
    double duration = 0;
  };
  std::map<std::pair<std::string, std::string>, Records> records;
};

inline Counters& GlobalCounters() {
  static Counters counters;
  return counters;
}

}  // namespace npud
