// Walks a Chrome trace of any size, holding only a few events at a time.
#pragma once

#include <simdjson.h>

#include <functional>

#include "analysis/model/profile.h"

namespace npud::analysis {

using JsonArray = simdjson::ondemand::array;
using JsonObject = simdjson::ondemand::object;
using JsonValue = simdjson::ondemand::value;

// Parses many events on another thread, and returns the function that uses them. The reader calls
// that in the order of the file, while the next events are parsed. Their text lasts until it
// returns. If the parser throws simdjson_error, the same events are then given one at a time.
using BatchParser = std::function<std::function<void()>(JsonArray)>;

// The trace is an array of events, or an object with traceEvents. Returns that object's other
// members. `on_event` may throw simdjson_error, for a damaged event. Up to 1,000 of those are
// passed over and added to `damaged`. Without it, and past that, they are an Error with the place.
// `parse_batch` is a faster way, which most events take if it is given.
Json ReadEvents(const std::string& path, const std::function<void(JsonObject&)>& on_event,
                int64_t* damaged = nullptr, const BatchParser& parse_batch = nullptr);

// For a token in simdjson's padded text. Most are short, and a fixed length needs no call.
inline bool MayHaveEscape(std::string_view token) {
  constexpr size_t kShort = 16;
  if (token.size() > kShort) return token.find('\\') != std::string_view::npos;
  const char* const padded = token.data();
  uint8_t found = 0;
  for (size_t i = 0; i < kShort; ++i) found |= static_cast<uint8_t>(padded[i] == '\\');
  return found != 0;
}

// A string's content, a number's digits, or any other value's JSON. It lasts as long as the event.
inline std::string_view TextOf(JsonValue value) {
  std::string_view token = value.raw_json_token();
  if (token.empty() || token[0] == '[' || token[0] == '{') return simdjson::to_json_string(value);
  while (token.size() > 1 && static_cast<unsigned char>(token.back()) <= ' ')
    token.remove_suffix(1);
  if (token[0] != '"') return token;
  if (token.size() < 2 || token.back() != '"' || MayHaveEscape(token)) {
    return value.get_string();
  }
  return token.substr(1, token.size() - 2);
}

}  // namespace npud::analysis
