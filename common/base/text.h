// Reading values as people type them, and making untrusted text safe to show. Nothing here depends
// on the locale, which a job may have changed.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "common/base/expected.h"

namespace npud {

inline constexpr size_t kMaxListItems = 1 << 20;

std::string ReplaceAll(std::string_view text, std::string_view from, std::string_view to);
// With a space for each no-break space, as pasted from a web page. For syntax, never for a path.
inline std::string PlainSpaces(std::string_view text) { return ReplaceAll(text, "\u00A0", " "); }
// Of white space and no-break spaces.
std::string Trim(std::string_view text);
std::string Lower(std::string_view text);
// "Level_none", "LevelNone" and " level-none" all give "levelnone".
std::string FoldWord(std::string_view text);
// Splits at `separator`, trims each item and drops empty ones.
std::vector<std::string> SplitList(std::string_view text, char separator = ',');
std::string Join(const std::vector<std::string>& items, std::string_view separator);

// "'typed' was not expected", and then one of `known` that is a slip or two away, else `advice`.
std::string NotExpected(std::string_view typed, const std::vector<std::string>& known,
                        const std::string& advice);

// "'text' is not <expected>".
Problem IsNot(std::string_view text, const std::string& expected);

Expected<int64_t> ParseInteger(std::string_view text);
// A finite number.
Expected<double> ParseNumber(std::string_view text);
std::string FormatNumber(double number);
// true, yes, on, 1 and their opposites, in any letter case.
Expected<bool> ParseBool(std::string_view text);
// The one of `choices` that was meant, as it is spelt there.
Expected<std::string> ParseChoice(std::string_view text, const std::vector<std::string>& choices);
// "30" or "30s", "500ms", "5m", "1h30m".
Expected<double> ParseSeconds(std::string_view text);
// "200" or "200MB", "1.5G", "512 KiB". A megabyte is 2^20 bytes.
Expected<double> ParseMegabytes(std::string_view text);
// "0-3,8": sorted, without repeats, and at most kMaxListItems long.
Expected<std::vector<int64_t>> ParseRanges(std::string_view text);
// The inverse of ParseRanges.
std::string FormatRanges(std::vector<int64_t> numbers);

// Replaces bytes that are not UTF-8 with U+FFFD.
std::string ValidUtf8(std::string_view text);
// Valid UTF-8 with control characters escaped, so that it cannot forge lines or drive a terminal.
std::string Printable(std::string_view text);

}  // namespace npud
