#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/expected.h"

namespace npud::shim {

struct OutputFolder {
  std::string path;  // Absolute, and free of links.
  std::optional<std::string> warning;
};

// What a backend's profiler asks of a path.
struct PathRules {
  bool ascend_names = false;  // Only the characters that the Ascend frameworks take.
  std::string refused;        // None of these characters.
};

// Makes `requested` with mode 0750 if it is missing, and checks that this user can write there and
// that no other user can redirect it. If there are `roots`, it must lie in one of them.
Expected<OutputFolder> PrepareOutputFolder(const std::string& requested, const PathRules& rules,
                                           std::vector<std::string> roots = {});

}  // namespace npud::shim
