#include "common/api/wording.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

namespace npud {

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  double size = static_cast<double>(bytes) / 1024;
  const char* unit = "KMGT";
  for (; size >= 1024 && unit[1] != '\0'; ++unit) size /= 1024;
  return absl::StrFormat("%.1f %cB", size, *unit);
}

std::string FormatSeconds(double seconds) {
  if (seconds < 0.01) return absl::StrFormat("%.1f ms", seconds * 1000);
  if (seconds < 1) return absl::StrFormat("%.0f ms", seconds * 1000);
  if (seconds < 120) return absl::StrFormat("%.1f s", seconds);
  if (seconds < 7200) return absl::StrFormat("%.0f min", seconds / 60);
  return absl::StrFormat("%.1f h", seconds / 3600);
}

std::string Counted(int64_t count, const std::string& noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : noun.ends_with('s') ? "es" : "s");
}

std::string TruncateList(const std::string& list) {
  constexpr size_t kMostBytes = 48;
  const size_t cut = list.rfind(',', kMostBytes);
  return list.size() <= kMostBytes || cut == std::string::npos ? list
                                                               : list.substr(0, cut) + ",...";
}

std::string WithoutFolder(const std::string& frame) {
  const size_t slash = frame.rfind('/');
  return slash == std::string::npos ? frame
                                    : frame.substr(0, frame.find(' ')) + frame.substr(slash);
}

}  // namespace npud
