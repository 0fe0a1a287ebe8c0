#pragma once

#include "common/base/text.h"

namespace npud {

// The same JSON value, with an escape for each character that is not printable.
inline std::string PrintableJson(std::string_view json) {
  // JSON has no raw control character but DEL and the ends of its lines, and Printable's other
  // escapes are JSON's own.
  const std::string text = ReplaceAll(json, "\x7f", "\\u007f");
  std::string result;
  std::string_view rest = text;
  for (size_t end = 0; (end = rest.find('\n')) != rest.npos; rest.remove_prefix(end + 1)) {
    result.append(Printable(rest.substr(0, end))).push_back('\n');
  }
  return result + Printable(rest);
}

}  // namespace npud
