// Walks a Chrome trace of any size, holding one event at a time.
#pragma once

#include <simdjson.h>

#include <functional>

#include "analysis/model/profile.h"

namespace npud::analysis {

using JsonObject = simdjson::ondemand::object;
using JsonValue = simdjson::ondemand::value;

// The trace is an array of events, or an object with traceEvents. Returns that object's other
// members. `on_event` may throw simdjson_error, for a damaged event. Up to 1,000 of those are
// passed over and added to `damaged`. Without it, and past that, they are an Error with the place.
Json ReadEvents(const std::string& path, const std::function<void(JsonObject&)>& on_event,
                int64_t* damaged = nullptr);

// A string's content, a number's digits, or any other value's JSON. It lasts as long as the event.
inline std::string_view TextOf(JsonValue value) {
  std::string_view token = value.raw_json_token();
  if (token.empty() || token[0] == '[' || token[0] == '{') return simdjson::to_json_string(value);
  while (token.size() > 1 && static_cast<unsigned char>(token.back()) <= ' ')
    token.remove_suffix(1);
  if (token[0] != '"') return token;
  if (token.size() < 2 || token.back() != '"' || token.find('\\') != std::string_view::npos) {
    return value.get_string();
  }
  return token.substr(1, token.size() - 2);
}

}  // namespace npud::analysis
