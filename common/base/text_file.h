// Files that people write by hand, in whatever way their editor saved them.
#pragma once

#include <string_view>
#include <vector>

#include "common/base/expected.h"

namespace npud {

// UTF-8 with "\n" line ends, from UTF-8 or UTF-16 with any byte order mark and line ends.
std::string DecodeText(std::string_view bytes);

// An error names the file. A file over `max_bytes` is refused without being read to its end.
Expected<std::string> ReadTextFile(const std::string& path, size_t max_bytes);

struct Line {
  size_t number = 0;  // From 1.
  std::string text;   // Trimmed.
};

// The lines that are neither blank nor begin with '#'.
std::vector<Line> MeaningfulLines(std::string_view text);

}  // namespace npud
