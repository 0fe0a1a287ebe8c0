#include "proto/text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <absl/time/time.h>

#include <algorithm>
#include <cmath>

namespace npud {
namespace {

absl::Status Invalid(std::string_view text, const char* expected) {
  return absl::InvalidArgumentError(absl::StrCat("'", Printable(text), "' is not ", expected));
}

std::string LowerWithoutSpaces(std::string_view text) {
  std::string result = absl::AsciiStrToLower(ToAbsl(text));
  std::erase_if(result, absl::ascii_isspace);
  return result;
}

// The length of the well-formed UTF-8 sequence that starts `text`, or 0.
size_t SequenceLength(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (text.size() < length) return 0;
  uint32_t code = lead & (0x7F >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((text[i] & 0xC0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3F);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  return overlong || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF) ? 0 : length;
}

}  // namespace

std::string Trim(std::string_view text) {
  return std::string(absl::StripAsciiWhitespace(ToAbsl(text)));
}

std::vector<std::string> SplitList(std::string_view text) {
  std::vector<std::string> items = absl::StrSplit(ToAbsl(text), ',', absl::SkipWhitespace());
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  return items;
}

absl::StatusOr<bool> ParseBool(std::string_view text) {
  const std::string word = absl::AsciiStrToLower(Trim(text));
  bool value = word == "on";
  if (word == "on" || word == "off" || absl::SimpleAtob(word, &value)) return value;
  return Invalid(text, "one of true, false");
}

absl::StatusOr<double> ParseSeconds(std::string_view text) {
  std::string word = LowerWithoutSpaces(text);
  if (word.ends_with("min")) word.resize(word.size() - 2);
  if (!word.empty() && absl::ascii_isdigit(word.back())) word += 's';
  absl::Duration duration;
  if (absl::ParseDuration(word, &duration) && std::isfinite(absl::ToDoubleSeconds(duration))) {
    return absl::ToDoubleSeconds(duration);
  }
  return Invalid(text, "a time such as 30, 500ms, 5m or 1h");
}

absl::StatusOr<double> ParseMegabytes(std::string_view text) {
  const std::string word = LowerWithoutSpaces(text);
  const size_t unit_at = std::min(word.find_first_not_of("0123456789."), word.size());
  const std::string unit = word.substr(unit_at);
  double number = 0;
  if (absl::SimpleAtod(word.substr(0, unit_at), &number)) {
    if (unit.empty()) return number;
    double scale = 1.0 / 1024;
    for (const std::string letter : {"k", "m", "g", "t"}) {
      if (unit == letter || unit == letter + "b" || unit == letter + "ib") return number * scale;
      scale *= 1024;
    }
  }
  return Invalid(text, "a size such as 200MB or 2GB");
}

absl::StatusOr<std::vector<int64_t>> ParseRanges(std::string_view text) {
  std::vector<int64_t> numbers;
  for (const std::string& item : SplitList(text)) {
    const std::vector<std::string> ends = absl::StrSplit(item, absl::MaxSplits('-', 1));
    int32_t first = 0;
    int32_t last = 0;
    if (!absl::SimpleAtoi(ends.front(), &first) || !absl::SimpleAtoi(ends.back(), &last) ||
        last < first) {
      return Invalid(item, "a number or a rising range, as in 0-3,8");
    }
    if (numbers.size() + (last - first) >= kMaxListItems) {
      return absl::InvalidArgumentError(
          absl::StrCat("the list has more than ", kMaxListItems, " numbers; shorten it"));
    }
    for (int64_t number = first; number <= last; ++number) numbers.push_back(number);
  }
  if (numbers.empty()) return Invalid(text, "a list of numbers, as in 0-3,8");
  std::sort(numbers.begin(), numbers.end());
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
  return numbers;
}

std::string FormatRanges(std::vector<int64_t> numbers) {
  std::sort(numbers.begin(), numbers.end());
  std::string text;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] - 1 <= numbers[last]) ++last;
    absl::StrAppend(&text, text.empty() ? "" : ",", numbers[first]);
    if (numbers[last] != numbers[first]) absl::StrAppend(&text, "-", numbers[last]);
  }
  return text;
}

std::string ValidUtf8(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = SequenceLength(text);
    result += length == 0 ? "\uFFFD" : text.substr(0, length);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string Printable(std::string_view text) {
  const std::string valid = ValidUtf8(text);
  std::string result;
  for (size_t i = 0; i < valid.size(); ++i) {
    const auto byte = static_cast<uint8_t>(valid[i]);
    if (byte < 0x20 || byte == 0x7F) {
      absl::StrAppendFormat(&result, "\\x%02x", byte);
    } else if (byte == 0xC2 && static_cast<uint8_t>(valid[i + 1]) < 0xA0) {
      absl::StrAppendFormat(&result, "\\u%04x", static_cast<uint8_t>(valid[++i]));
    } else {
      result += valid[i];
    }
  }
  return result;
}

}  // namespace npud
