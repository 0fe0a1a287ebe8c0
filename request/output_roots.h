// The folders to which `npud --output-root` confines what it asks jobs to write.
#pragma once

#include <string>
#include <vector>

namespace npud::request {

// Why nothing may be written at `path`, or "". No roots means anywhere. It judges by the names
// alone, so whoever can resolve links does that first.
std::string WhyOutsideRoots(const std::string& path, const std::vector<std::string>& roots);

}  // namespace npud::request
