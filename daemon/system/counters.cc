#include "daemon/system/counters.h"

#include <nlohmann/json.hpp>

#include "common/base/text.h"

namespace npud {
namespace {

// Any job can send records, so what they add to the metrics is bounded.
constexpr size_t kMaxRecordSeries = 512;
constexpr size_t kMaxKindBytes = 32;
constexpr size_t kMaxDomainBytes = 256;

}  // namespace

MonitorRecord MonitorRecord::Parse(const std::string& json) {
  const auto only_members = [](int depth, auto, auto&) { return depth <= 1; };
  nlohmann::json fields = nlohmann::json::parse(json, only_members, false);
  if (!fields.is_object()) return {};
  const auto text = [&](const char* key, size_t most_bytes) {
    const nlohmann::json& value = fields[key];
    return value.is_string() ? ValidUtf8(value.get<std::string>().substr(0, most_bytes)) : "";
  };
  MonitorRecord record{.domain = text("domain", kMaxDomainBytes)};
  if (fields["deviceId"].is_number_integer()) {
    record.kind = text("kind", kMaxKindBytes);
    record.device = fields["deviceId"].get<int64_t>();
  }
  if (fields["duration"].is_number_unsigned()) record.duration = fields["duration"].get<double>();
  return record;
}

void Counters::AddRecord(const MonitorRecord& record) {
  std::pair series(record.kind, std::to_string(record.device));
  if (record.kind.empty() || (records.size() >= kMaxRecordSeries && !records.contains(series))) {
    series = {"other", ""};
  }
  ++records[series].count;
  records[series].duration += record.duration.value_or(0);
}

Counters& GlobalCounters() {
  static Counters counters;
  return counters;
}

}  // namespace npud
