#include "common/dyno/fabric.h"

#include <cstring>
#include <nlohmann/json.hpp>

#include "common/base/text.h"

namespace npud::dyno::fabric {
namespace {

constexpr size_t kTypeOffset = 8;
constexpr int32_t kActivitiesBit = 2;
constexpr size_t kMaxKindBytes = 32;
constexpr size_t kMaxDomainBytes = 256;

template <typename T>
T At(std::string_view bytes, size_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

template <typename T>
std::string BytesOf(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string Encode(std::string_view type, std::string_view payload) {
  std::string bytes = BytesOf<uint64_t>(payload.size()).append(type);
  bytes.resize(kHeaderBytes);
  return bytes.append(payload);
}

}  // namespace

Record ParseRecord(std::string_view json) {
  const auto only_members = [](int depth, auto, auto&) { return depth <= 1; };
  nlohmann::json fields = nlohmann::json::parse(json, only_members, false);
  if (!fields.is_object()) return {std::string(json)};
  const auto text = [&](const char* key, size_t most_bytes) {
    const nlohmann::json& value = fields[key];
    return value.is_string() ? ValidUtf8(value.get<std::string>().substr(0, most_bytes)) : "";
  };
  Record record{.json = std::string(json), .domain = text("domain", kMaxDomainBytes)};
  if (fields["deviceId"].is_number_integer()) {
    record.kind = text("kind", kMaxKindBytes);
    record.device = fields["deviceId"].get<int64_t>();
  }
  if (fields["duration"].is_number_unsigned()) record.duration = fields["duration"].get<double>();
  return record;
}

std::optional<Datagram> Decode(std::string_view bytes) {
  if (bytes.size() < kHeaderBytes || bytes.size() > kMaxDatagramBytes ||
      At<uint64_t>(bytes, 0) != bytes.size() - kHeaderBytes) {
    return std::nullopt;
  }
  std::string_view type = bytes.substr(kTypeOffset, kHeaderBytes - kTypeOffset);
  type = type.substr(0, type.find('\0'));
  const std::string_view payload = bytes.substr(kHeaderBytes);

  if (type == "ctxt" && payload.size() >= 16) {
    return Context{At<int32_t>(payload, 4), At<int64_t>(payload, 8)};
  }
  if (type == "req" && payload.size() >= 16) {
    const auto pid_count = At<uint32_t>(payload, 4);
    if (pid_count > (payload.size() - 16) / 4) return std::nullopt;
    // Pid 1 lists no pid, not even its own.
    return Poll{(At<int32_t>(payload, 0) & kActivitiesBit) != 0,
                pid_count > 0 ? At<int32_t>(payload, 16) : 1, At<int64_t>(payload, 8)};
  }
  if ((type == "npuTraceStatus" || type == "npuMonitorStatus") && payload.size() >= 20) {
    const auto state = At<int32_t>(payload, 0);
    if (state < -1 || state > 2) return std::nullopt;
    return Status{type == "npuMonitorStatus", static_cast<State>(state), At<int32_t>(payload, 4),
                  At<int32_t>(payload, 8), At<int32_t>(payload, 12)};
  }
  if (type == "data") return ParseRecord(payload);
  return std::nullopt;
}

std::string ContextReply(int32_t process_count) { return Encode("ctxt", BytesOf(process_count)); }

std::string PollReply(std::string_view config) { return Encode("req", config); }

}  // namespace npud::dyno::fabric
