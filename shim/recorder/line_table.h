// Finds a line number in a code object's table, in each of the formats that CPython has had.
#pragma once

#include <cstdint>
#include <string_view>

namespace npud::shim {

enum class LineFormat { kNone, kPython38, kPython310, kPython311 };

// `offset` is in bytes of bytecode. Returns 0 if the table, which may hold anything, has no line.
int LineAt(LineFormat format, std::string_view table, int first_line, int64_t offset);

}  // namespace npud::shim
