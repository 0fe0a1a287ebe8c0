// Walks a Chrome trace of any size, holding one event at a time.
#pragma once

#include <simdjson.h>

#include <functional>

#include "analysis/model/profile.h"

namespace npud::analysis {

using JsonObject = simdjson::ondemand::object;
using JsonValue = simdjson::ondemand::value;

// The trace is an array of events, or an object with traceEvents. Returns that object's other
// members. `on_event` may throw simdjson_error, which becomes an Error with the file and the place.
Json ReadEvents(const std::string& path, const std::function<void(JsonObject&)>& on_event);

// A string's content, a number's digits, or any other value's JSON. It lasts as long as the event.
std::string_view TextOf(JsonValue value);

}  // namespace npud::analysis
