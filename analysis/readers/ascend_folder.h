// A capture of torch_npu, MindSpore or msprof: which of its files there are, and what each adds.
#pragma once

#include <filesystem>
#include <optional>

#include "analysis/readers/sources.h"

namespace npud::analysis {

// Nothing if `folder` is no such capture. An Error if it is one that has not been parsed.
std::optional<Source> AscendSource(const std::filesystem::path& folder);
void ReadAscend(const Source& source, Depth depth, Profile& profile);

}  // namespace npud::analysis
