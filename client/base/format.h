// Values as text and as JSON.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "common/api/status.h"
#include "common/api/wording.h"

namespace npud {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

template <typename T>
Json OrNull(bool present, const T& value) {
  return present ? Json(value) : Json();
}
inline Json TextOrNull(const std::string& text) { return OrNull(!text.empty(), text); }

// Null for OK.
inline Json ErrorOrNull(const absl::Status& status) { return TextOrNull(ErrorText(status)); }
// Bytes that are not UTF-8 are replaced, and what is not printable is escaped. A negative `indent`
// gives one line.
std::string JsonText(const Json& json, int indent);

std::string FormatLocalTime(int64_t unix_ms);

// Safe to paste into a shell.
std::string ShellQuote(const std::string& word);

}  // namespace npud
