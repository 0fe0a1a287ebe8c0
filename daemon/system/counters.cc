#include "daemon/system/counters.h"

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace npud {
namespace {

// Any job can send records, so what they add to the metrics is bounded.
constexpr size_t kMaxRecordSeries = 512;
constexpr size_t kMaxKindBytes = 32;

}  // namespace

void Counters::AddRecord(const std::string& json) {
  const auto only_members = [](int depth, auto, auto&) { return depth <= 1; };
  nlohmann::json record = nlohmann::json::parse(json, only_members, false);
  if (!record.is_object()) record = nlohmann::json::object();
  std::pair<std::string, std::string> series("other", "");
  if (record["kind"].is_string() && record["deviceId"].is_number_integer()) {
    const std::pair named(ValidUtf8(record["kind"].get<std::string>().substr(0, kMaxKindBytes)),
                          record["deviceId"].dump());
    if (records.size() < kMaxRecordSeries || records.contains(named)) series = named;
  }
  ++records[series].count;
  if (record["duration"].is_number_unsigned()) {
    records[series].duration += record["duration"].get<double>();
  }
}

Counters& TheCounters() {
  static Counters counters;
  return counters;
}

}  // namespace npud
