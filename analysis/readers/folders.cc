#include "analysis/readers/folders.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <regex>

#include "analysis/model/profile.h"
#include "common/base/text.h"

namespace npud::analysis {

std::string BaseName(const std::string& path) { return std::filesystem::path(path).filename(); }

bool IsFolder(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

Paths ListFolder(const std::string& folder, std::string_view prefix, std::string_view suffix) {
  Paths paths;
  if (!IsFolder(folder)) return paths;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    const bool is_readable_kind = entry.is_regular_file(error) || entry.is_directory(error);
    const bool has_suffix =
        Lower(name).ends_with(suffix) || Lower(name).ends_with(std::string(suffix) + ".gz");
    if (is_readable_kind && name.starts_with(prefix) && has_suffix && !name.starts_with('.'))
      paths.push_back(entry.path());
    error.clear();
  }
  if (error) throw Error(folder + ": " + error.message());
  std::ranges::sort(paths, [](const std::string& a, const std::string& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  });
  return paths;
}

std::string Newest(const std::string& folder, std::string_view prefix, std::string_view suffix) {
  const Paths paths = ListFolder(folder, prefix, suffix);
  // A user's copy, such as kernel_details_top10.csv, must not stand in for the vendor's file.
  for (const std::string& path : paths) {
    const std::string rest = Lower(BaseName(path).substr(prefix.size()));
    if (rest == suffix || rest == std::string(suffix) + ".gz") return path;
  }
  return paths.empty() ? "" : paths.back();
}

std::string FirstGroup(const std::string& text, const char* pattern) {
  std::smatch match;
  return std::regex_search(text, match, std::regex(pattern)) ? match[1].str() : "";
}

}  // namespace npud::analysis
