// Values as text and as JSON.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "common/api/status.h"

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

std::string FormatBytes(int64_t bytes);
std::string FormatSeconds(double seconds);
std::string FormatLocalTime(int64_t unix_ms);

// "1 rank", "2 ranks".
std::string Counted(int64_t count, const std::string& noun);

// Cut short, for a cell that lists ranks or hosts.
std::string TruncateList(const std::string& list);
// Safe to paste into a shell.
std::string ShellQuote(const std::string& word);

}  // namespace npud
