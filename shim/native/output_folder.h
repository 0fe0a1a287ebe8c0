#pragma once

#include <string>

namespace npud::shim {

struct OutputFolder {
  std::string path;  // Absolute, and free of links.
  std::string warning;
  std::string error;  // If set, nothing may be written.
};

// Makes `requested` with mode 0750 if it is missing, and checks that this user can write there and
// that no other user can redirect it. With `ascend_names`, the path must also keep to the
// characters that the Ascend profilers take.
OutputFolder PrepareOutputFolder(const std::string& requested, bool ascend_names);

}  // namespace npud::shim
