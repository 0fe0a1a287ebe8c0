// Checks that a trace is JSON from its first byte to its last, in constant memory. Python's parser
// would hold the GIL and ten times the file's size, and the shim links no library.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace npud {

struct JsonCheck {
  bool valid = false;
  int64_t bytes_read = 0;       // If it is not valid, about where the damage is.
  std::vector<int64_t> counts;  // For each prefix, the strings that start with it.
};

// Reads `fd` to its end. A prefix is compared with the raw text, closing quote included, and is at
// most 32 bytes long.
JsonCheck CheckJson(int fd, const std::vector<std::string>& prefixes);

}  // namespace npud
