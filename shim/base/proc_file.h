// The small text files of /proc and /sys.
#pragma once

#include <fcntl.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <string>

#include "common/base/unique_fd.h"

namespace npud::shim {

// From its start, so that an open file can be read again. Empty on failure.
inline std::string ReadSmallFile(int file) {
  char buffer[8192];
  const ssize_t size = file >= 0 ? pread(file, buffer, sizeof buffer, 0) : 0;
  return {buffer, static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

inline UniqueFd OpenToRead(const std::string& path) {
  return UniqueFd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
}

inline std::string ReadSmallFile(const std::string& path) {
  return ReadSmallFile(OpenToRead(path).get());
}

// The number after `label`, or `fallback`.
inline int64_t NumberAfter(const std::string& text, const std::string& label, int64_t fallback) {
  const size_t at = text.find(label);
  if (at == std::string::npos) return fallback;
  const char* start = text.c_str() + at + label.size();
  char* end = nullptr;
  const int64_t number = std::strtoll(start, &end, 10);
  return end == start ? fallback : number;
}

}  // namespace npud::shim
