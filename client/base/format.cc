#include "client/base/format.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/time/time.h>

#include <algorithm>

#include "common/base/printable_json.h"

namespace npud {

std::string JsonText(const Json& json, int indent) {
  return PrintableJson(json.dump(indent, ' ', false, Json::error_handler_t::replace));
}

std::string FormatLocalTime(int64_t unix_ms) {
  return absl::FormatTime("%F %T", absl::FromUnixMillis(unix_ms), absl::LocalTimeZone());
}

std::string ShellQuote(const std::string& word) {
  const bool plain = !word.empty() && std::ranges::all_of(word, [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("_-./:,@=").find(c) != std::string_view::npos;
  });
  return plain ? word : "'" + absl::StrReplaceAll(word, {{"'", "'\\''"}}) + "'";
}

}  // namespace npud
