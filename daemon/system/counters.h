// Events that the daemon counts for its metrics.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace npud {

// What npu-monitor reports for one kind of activity on one device.
struct MonitorRecord {
  static MonitorRecord Parse(const std::string& json);

  std::string kind;  // Empty unless the record names both its kind and its device.
  int64_t device = 0;
  std::string domain;  // Of a marker.
  std::optional<double> duration;
};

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
  void AddRecord(const MonitorRecord& record);
};

Counters& GlobalCounters();

}  // namespace npud
