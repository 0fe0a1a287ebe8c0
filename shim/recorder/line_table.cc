#include "shim/recorder/line_table.h"

#include <algorithm>

namespace npud::shim {
namespace {

// Pairs of steps: in the bytecode, and then in the line.
int64_t FromPairs38(std::string_view table, int64_t line, int64_t offset) {
  for (size_t at = 0; at + 1 < table.size(); at += 2) {
    if ((offset -= static_cast<uint8_t>(table[at])) < 0) break;
    line += static_cast<int8_t>(table[at + 1]);
  }
  return line;
}

// Pairs of a range's length and its step in the line.
int64_t FromPairs310(std::string_view table, int64_t line, int64_t offset) {
  constexpr int8_t kNoLine = -128;
  for (size_t at = 0; at + 1 < table.size(); at += 2) {
    const auto step = static_cast<int8_t>(table[at + 1]);
    if (step != kNoLine) line += step;
    if ((offset -= static_cast<uint8_t>(table[at])) < 0) return line;
  }
  return 0;
}

// Six bits a byte, lowest first, and then the sign in the lowest bit of all.
int64_t SignedVarint(std::string_view bytes) {
  int64_t value = 0;
  for (size_t i = 0; i < std::min<size_t>(bytes.size(), 6); ++i) {
    value |= int64_t{bytes[i] & 63} << (6 * i);
    if ((bytes[i] & 64) == 0) break;
  }
  return (value & 1) != 0 ? -(value >> 1) : value >> 1;
}

// Only an entry's first byte has the top bit. It also has the entry's kind and length.
int64_t FromLocations(std::string_view table, int64_t line, int64_t offset) {
  for (size_t at = 0; at < table.size(); ++at) {
    const auto first = static_cast<uint8_t>(table[at]);
    if (first < 128) continue;
    const int kind = (first >> 3) & 15;
    if (kind == 11 || kind == 12) line += kind - 10;
    if (kind == 13 || kind == 14) line += SignedVarint(table.substr(at + 1));
    if ((offset -= int64_t{2} * ((first & 7) + 1)) < 0) return line;
  }
  return 0;
}

}  // namespace

int LineAt(LineFormat format, std::string_view table, int first_line, int64_t offset) {
  const int64_t line = format == LineFormat::kPython38    ? FromPairs38(table, first_line, offset)
                       : format == LineFormat::kPython310 ? FromPairs310(table, first_line, offset)
                       : format == LineFormat::kPython311 ? FromLocations(table, first_line, offset)
                                                          : 0;
  return line > 0 && line <= INT32_MAX ? static_cast<int>(line) : 0;
}

}  // namespace npud::shim
