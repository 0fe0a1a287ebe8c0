// Finding files by their names. A suffix may be in any letter case, and followed by ".gz".
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace npud::analysis {

using Paths = std::vector<std::string>;

std::string BaseName(const std::string& path);
bool IsFolder(const std::string& path);
// The first group of `pattern` in `text`, or "".
std::string FirstGroup(const std::string& text, const char* pattern);

// In order of name, numbers by their value, which for the vendor's files is that of their time.
Paths ListFolder(const std::string& folder, std::string_view prefix = "",
                 std::string_view suffix = "");
// The file of just that name, else the last with that prefix and suffix, else "".
std::string Newest(const std::string& folder, std::string_view prefix, std::string_view suffix);

}  // namespace npud::analysis
