#include "common/dyno/frame.h"

#include <cstring>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"

namespace npud::dyno {
namespace {

using nlohmann::json;

absl::StatusOr<json> ParseObject(std::string_view text) {
  struct TooDeep {};
  try {
    json value = json::parse(text, [](int depth, json::parse_event_t, json&) {
      if (depth > kMaxNesting) throw TooDeep();
      return true;
    });
    if (value.is_object()) return value;
    return Invalid("the JSON is not an object");
  } catch (const TooDeep&) {
    return Invalid(absl::StrCat("the JSON is nested more than ", kMaxNesting, " deep"));
  } catch (const json::parse_error& error) {
    return Invalid(absl::StrCat("invalid JSON at byte ", error.byte,
                                "; dyno cannot send a value that contains a quote or a backslash"));
  } catch (const json::exception&) {
    return Invalid("invalid JSON: a number is too large");
  }
}

std::optional<std::string> Text(const json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || !found->is_string()) return std::nullopt;
  return found->get<std::string>();
}

std::optional<std::vector<int64_t>> Numbers(const json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || !found->is_array() ||
      !std::all_of(found->begin(), found->end(), std::mem_fn(&json::is_number_integer))) {
    return std::nullopt;
  }
  return found->get<std::vector<int64_t>>();
}

}  // namespace

std::string Frame(std::string_view json) {
  const auto length = static_cast<int32_t>(json.size());
  return std::string(reinterpret_cast<const char*>(&length), kHeaderBytes).append(json);
}

absl::StatusOr<size_t> BodyBytes(std::string_view header) {
  uint32_t length = 0;
  std::memcpy(&length, header.data(), std::min(header.size(), kHeaderBytes));
  if (length <= kMaxFrameBytes) return length;
  return Invalid(absl::StrCat("a frame of ", length, " bytes is over the limit of ", kMaxFrameBytes,
                              "; check whether only one side uses TLS"));
}

absl::StatusOr<Call> ParseCall(std::string_view text) {
  const auto object = ParseObject(text);
  if (!object.ok()) return object.status();
  const auto function = Text(*object, "fn");
  if (!function) return Invalid(R"(the request has no "fn" that names its function)");
  Call call{.function = *function, .has_duration = object->contains("duration_s")};
  if (call.function != kTraceFunction) return call;

  const auto config = Text(*object, "config");
  const auto pids = Numbers(*object, "pids");
  if (!config) return Invalid(R"(the request needs "config", a string)");
  if (!pids) return Invalid(R"(the request needs "pids", an array of integers)");
  call.config = *config;
  call.pids = *pids;
  for (const char* key : {"job_id", "process_limit"}) {
    if (object->contains(key) && !object->at(key).is_number_integer()) {
      return Invalid(absl::StrCat("\"", key, "\" must be an integer"));
    }
  }
  call.job_id = object->value("job_id", int64_t{0});
  if (object->contains("process_limit")) call.process_limit = object->at("process_limit");
  return call;
}

std::string FormatCall(const Call& call) {
  json object = {{"fn", call.function}};
  if (call.function == kTraceFunction) {
    object.update({{"config", call.config}, {"pids", call.pids}, {"job_id", call.job_id}});
  }
  if (call.process_limit) object["process_limit"] = *call.process_limit;
  return object.dump(-1, ' ', false, json::error_handler_t::replace);
}

absl::StatusOr<Answer> ParseAnswer(std::string_view text) {
  const auto object = ParseObject(text);
  if (!object.ok()) return object.status();
  const auto step = object->find("current_step");
  return Answer{
      .version = Text(*object, "version"),
      .from_npud = Text(*object, "daemon") == "npud",
      .trace_state = Text(*object, "nputrace"),
      .monitor_state = Text(*object, "npumonitor").value_or(""),
      .current_step =
          step != object->end() && step->is_number_integer() ? step->get<int64_t>() : -1,
      .matched = Numbers(*object, "processesMatched").value_or(std::vector<int64_t>()),
      .triggered = Numbers(*object, "activityProfilersTriggered").value_or(std::vector<int64_t>()),
      .command_status = Text(*object, "commandStatus").value_or(""),
      .failure = Text(*object, "status").value_or(""),
      .error = Text(*object, "error").value_or("")};
}

}  // namespace npud::dyno
