// Reading values as people type them, and making untrusted text safe to show.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace npud {

inline constexpr size_t kMaxListItems = 1 << 20;

// The Abseil of some distributions has a string_view of its own.
inline absl::string_view ToAbsl(std::string_view text) { return {text.data(), text.size()}; }
inline std::string ErrorText(const absl::Status& status) { return std::string(status.message()); }

std::string Trim(std::string_view text);

// Splits at commas, trims each item and drops empty ones.
std::vector<std::string> SplitList(std::string_view text);

// true, yes, on, 1 and their opposites, in any letter case.
absl::StatusOr<bool> ParseBool(std::string_view text);

// "30" or "30s", "500ms", "5m", "1h30m".
absl::StatusOr<double> ParseSeconds(std::string_view text);

// "200" or "200MB", "1.5G", "512 KiB". A megabyte is 2^20 bytes.
absl::StatusOr<double> ParseMegabytes(std::string_view text);

// "0-3,8": sorted, without repeats, and at most kMaxListItems long.
absl::StatusOr<std::vector<int64_t>> ParseRanges(std::string_view text);

// The inverse of ParseRanges.
std::string FormatRanges(std::vector<int64_t> numbers);

// Replaces bytes that are not UTF-8 with U+FFFD.
std::string ValidUtf8(std::string_view text);

// Valid UTF-8 with control characters escaped, so that it cannot forge lines or drive a terminal.
std::string Printable(std::string_view text);

}  // namespace npud
