#include "common/base/text.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <numeric>
#include <sstream>
#include <utility>

namespace npud {
namespace {

constexpr std::string_view kSpace = " \t\n\r\f\v";
constexpr char kDecimal[] = "0123456789.";
constexpr size_t kMaxQuotedBytes = 200;

std::string LowerWithout(std::string_view text, std::string_view unwanted) {
  std::string kept;
  for (const char c : text) {
    if (unwanted.find(c) == std::string_view::npos) kept += c;
  }
  return Lower(kept);
}

// Adds up terms such as "1h" and "30m". A lone number has the unit 1.
Expected<double> ParseQuantity(std::string_view text, const std::map<std::string, double>& units,
                               const char* expected) {
  const std::string word = LowerWithout(PlainSpaces(text), kSpace);
  if (Expected<double> plain = ParseNumber(word); plain.ok()) return plain;
  double total = 0;
  size_t at = 0;
  do {
    const size_t unit_at = std::min(word.find_first_not_of(kDecimal, at), word.size());
    const size_t end = std::min(word.find_first_of(kDecimal, unit_at), word.size());
    const Expected<double> number = ParseNumber(word.substr(at, unit_at - at));
    const auto unit = units.find(word.substr(unit_at, end - unit_at));
    if (!number.ok() || unit == units.end()) return IsNot(text, expected);
    total += *number * unit->second;
    at = end;
  } while (at < word.size());
  return total;
}

std::string Hex(uint8_t byte) {
  constexpr char kDigits[] = "0123456789abcdef";
  return {kDigits[byte >> 4], kDigits[byte & 15]};
}

// As JSON writes one UTF-16 unit.
std::string UnitEscape(uint32_t unit) { return "\\u" + Hex(unit >> 8) + Hex(unit & 0xFF); }

// Controls, what reorders text or breaks its line, what is invisible, and what XML may not hold.
// The joiners U+200C and U+200D are not among them, because Persian and emoji need them.
bool IsUnprintable(uint32_t code) {
  constexpr std::pair<uint32_t, uint32_t> kRanges[] = {
      {0, 0x1F},        {0x7F, 0x9F},     {0xAD, 0xAD},      {0x61C, 0x61C},   {0x180E, 0x180E},
      {0x200B, 0x200B}, {0x200E, 0x200F}, {0x2028, 0x202E},  {0x2060, 0x206F}, {0xFEFF, 0xFEFF},
      {0xFFF9, 0xFFFB}, {0xFFFE, 0xFFFF}, {0xE0000, 0xE007F}};
  for (const auto& [first, last] : kRanges) {
    if (code <= last) return code >= first;
  }
  return false;
}

uint32_t CodePoint(std::string_view sequence) {
  const auto lead = static_cast<uint8_t>(sequence[0]);
  uint32_t code = sequence.size() == 1 ? lead : lead & (0x7F >> sequence.size());
  for (const char byte : sequence.substr(1)) code = code << 6 | (byte & 0x3F);
  return code;
}

// The length of the well-formed UTF-8 sequence that starts `text`, or 0.
size_t SequenceLength(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (text.size() < length) return 0;
  for (size_t i = 1; i < length; ++i) {
    if ((text[i] & 0xC0) != 0x80) return 0;
  }
  const uint32_t code = CodePoint(text.substr(0, length));
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  return overlong || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF) ? 0 : length;
}

size_t EditDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter != to[i - 1] ? 1 : 0);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string ReplaceAll(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = 0; (at = text.find(from)) != text.npos; text.remove_prefix(at + from.size())) {
    result.append(text.substr(0, at)).append(to);
  }
  return result.append(text);
}

std::string Trim(std::string_view text) {
  const std::string blanked = ReplaceAll(text, "\u00A0", "  ");  // Of the same length.
  const size_t first = blanked.find_first_not_of(kSpace);
  if (first == std::string::npos) return "";
  return std::string(text.substr(first, blanked.find_last_not_of(kSpace) - first + 1));
}

std::string Lower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::string FoldWord(std::string_view text) { return LowerWithout(Trim(text), "_-"); }

std::vector<std::string> SplitList(std::string_view text, char separator) {
  std::vector<std::string> items;
  for (size_t at = 0; at <= text.size();) {
    const size_t end = std::min(text.find(separator, at), text.size());
    if (std::string item = Trim(text.substr(at, end - at)); !item.empty()) {
      items.push_back(std::move(item));
    }
    at = end + 1;
  }
  return items;
}

std::string Join(const std::vector<std::string>& items, std::string_view separator) {
  std::string text;
  for (const std::string& item : items) {
    if (&item != &items.front()) text += separator;
    text += item;
  }
  return text;
}

std::string NotExpected(std::string_view typed, const std::vector<std::string>& known,
                        const std::string& advice) {
  constexpr size_t kMaxWordBytes = 64;
  const std::string word = FoldWord(typed.substr(0, kMaxWordBytes));
  size_t least = word.size() > 4 ? 3 : 2;
  std::string hint = advice;
  for (const std::string& each : known) {
    if (const size_t distance = EditDistance(word, FoldWord(each)); distance < least) {
      least = distance;
      hint = "did you mean " + each + "?";
    }
  }
  return "'" + std::string(typed.substr(0, kMaxQuotedBytes)) + "' was not expected; " + hint;
}

Problem IsNot(std::string_view text, const std::string& expected) {
  return {"'" + Printable(text.substr(0, kMaxQuotedBytes)) + "' is not " + expected};
}

Expected<int64_t> ParseInteger(std::string_view text) {
  const std::string word = Trim(text);
  const char* last = word.data() + word.size();
  const bool plus = word.size() > 1 && word[0] == '+' && word[1] != '-';
  int64_t value = 0;
  const auto [end, error] = std::from_chars(word.data() + (plus ? 1 : 0), last, value);
  if (error != std::errc() || end != last) return IsNot(text, "a whole number");
  return value;
}

Expected<double> ParseNumber(std::string_view text) {
  std::istringstream stream(Trim(text));
  stream.imbue(std::locale::classic());
  double value = 0;
  if (!(stream >> value) || !stream.eof() || !std::isfinite(value)) return IsNot(text, "a number");
  return value;
}

std::string FormatNumber(double number) {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  stream.precision(15);
  stream << number;
  return stream.str();
}

Expected<bool> ParseBool(std::string_view text) {
  const std::string word = Lower(Trim(text));
  for (const char* yes : {"true", "t", "yes", "y", "on", "1"}) {
    if (word == yes) return true;
  }
  for (const char* no : {"false", "f", "no", "n", "off", "0"}) {
    if (word == no) return false;
  }
  return IsNot(text, "one of true, false");
}

Expected<std::string> ParseChoice(std::string_view text, const std::vector<std::string>& choices) {
  for (const std::string& choice : choices) {
    if (FoldWord(choice) == FoldWord(text)) return choice;
  }
  return IsNot(text, "one of " + Join(choices, ", "));
}

Expected<double> ParseSeconds(std::string_view text) {
  return ParseQuantity(text,
                       {{"ms", 1e-3}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}},
                       "a time such as 30, 500ms, 5m or 1h");
}

Expected<double> ParseMegabytes(std::string_view text) {
  std::map<std::string, double> units;
  double scale = 1.0 / 1024;
  for (const std::string letter : {"k", "m", "g", "t"}) {
    units[letter] = units[letter + "b"] = units[letter + "ib"] = scale;
    scale *= 1024;
  }
  return ParseQuantity(text, units, "a size such as 200MB or 2GB");
}

Expected<std::vector<int64_t>> ParseRanges(std::string_view text) {
  std::vector<int64_t> numbers;
  for (const std::string& item : SplitList(text)) {
    const size_t dash = item.find('-');
    const auto first = ParseInteger(item.substr(0, dash));
    const auto last = ParseInteger(item.substr(dash + 1));
    if (!first.ok() || !last.ok() || *last < *first || *last > INT32_MAX) {
      return IsNot(item, "a number or an ascending range, as in 0-3,8");
    }
    if (numbers.size() + (*last - *first) >= kMaxListItems) {
      return Problem{"the list has more than " + std::to_string(kMaxListItems) +
                     " numbers; shorten it"};
    }
    for (int64_t number = *first; number <= *last; ++number) numbers.push_back(number);
  }
  if (numbers.empty()) return IsNot(text, "a list of numbers, as in 0-3,8");
  std::sort(numbers.begin(), numbers.end());
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
  return numbers;
}

std::string FormatRanges(std::vector<int64_t> numbers) {
  std::sort(numbers.begin(), numbers.end());
  std::string text;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] - 1 <= numbers[last]) ++last;
    text += (text.empty() ? "" : ",") + std::to_string(numbers[first]);
    if (numbers[last] != numbers[first]) text += "-" + std::to_string(numbers[last]);
  }
  return text;
}

std::string ValidUtf8(std::string_view text) {
  std::string result;
  size_t valid = 0;
  while (valid < text.size()) {
    const size_t length = SequenceLength(text.substr(valid));
    valid += length;
    if (length > 0) continue;
    result.append(text.substr(0, valid)).append("\uFFFD");
    text.remove_prefix(std::exchange(valid, 0) + 1);
  }
  return result.append(text);
}

std::string Printable(std::string_view text) {
  const std::string valid = ValidUtf8(text);
  std::string result;
  for (std::string_view rest = valid; !rest.empty();) {
    const std::string_view sequence = rest.substr(0, SequenceLength(rest));
    rest.remove_prefix(sequence.size());
    const uint32_t code = CodePoint(sequence);
    if (!IsUnprintable(code)) {
      result += sequence;
    } else if (code < 0x80) {
      result += "\\x" + Hex(code);
    } else if (code < 0x10000) {
      result += UnitEscape(code);
    } else {
      result += UnitEscape(0xD7C0 + (code >> 10)) + UnitEscape(0xDC00 + (code & 0x3FF));
    }
  }
  return result;
}

}  // namespace npud
