// Files that people write by hand, in whatever way their editor saved them. Not for the shim,
// which has Python to decode them.
#pragma once

#include <string_view>
#include <vector>

#include "common/base/expected.h"

namespace npud {

// Converts UTF-16 and UTF-32 to UTF-8, drops a byte order mark and ends lines with "\n". The bytes
// of any other text stay as they are.
Expected<std::string> DecodeText(std::string_view bytes);

// A decoded file, in which only comments may be other than UTF-8. An error names the file. A file
// over `max_bytes` is refused without being read to its end.
Expected<std::string> ReadTextFile(const std::string& path, size_t max_bytes);
// The same for PEM and passwords, which may be in any 8-bit encoding.
Expected<std::string> ReadUncheckedText(const std::string& path, size_t max_bytes);

struct Line {
  size_t number = 0;  // From 1.
  std::string text;   // Trimmed.
};

// The lines that are neither blank nor begin with '#'.
std::vector<Line> MeaningfulLines(std::string_view text);

}  // namespace npud
