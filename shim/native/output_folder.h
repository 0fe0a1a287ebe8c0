#pragma once

#include <string>
#include <vector>

namespace npud::shim {

struct OutputFolder {
  std::string path;  // Absolute, and free of links.
  std::string warning;
  std::string error;  // If set, nothing may be written.
};

// Makes `requested` with mode 0750 if it is missing, and checks that this user can write there and
// that no other user can redirect it. With `ascend_names`, the path must also keep to the
// characters that the Ascend profilers take. If there are `roots`, it must lie in one of them.
OutputFolder PrepareOutputFolder(const std::string& requested, bool ascend_names,
                                 std::vector<std::string> roots = {});

}  // namespace npud::shim
