// The folders to which `npud --output-root` confines what it asks jobs to write.
#pragma once

#include <string>
#include <vector>

#include "common/base/expected.h"

namespace npud::request {

// Fails if nothing may be written at `path`. No roots means anywhere. It judges by the names
// alone, so whoever can resolve links does that first.
Expected<void> CheckInsideRoots(const std::string& path, const std::vector<std::string>& roots);

}  // namespace npud::request
