// Finds the captures at a path, and reads them.
#pragma once

#include <functional>

#include "analysis/readers/readers.h"

namespace npud::analysis {

// The usual name of a merged timeline, and the first key in any. Searches pass over it.
inline constexpr char kMergedStem[] = "npud_merged";

// One rank's files. A path is empty where there is no such file.
struct Source {
  std::string path;
  std::string output_folder;  // Of an Ascend capture.
  std::vector<std::string> timelines;
  std::string database;
  std::string role;  // As the shim has noted it.
};

// A file, a capture's folder, or a folder with some up to five levels down. An Error if none.
std::vector<Source> FindSources(const std::string& path);
// Each with its `role`, which takes another read.
std::vector<Source> FindSourcesWithRoles(const std::string& path);
// Those of one role. An Error if there is none, or if there are several and `role` is empty.
std::vector<Source> FindSourcesOfRole(const std::string& path, const std::string& role);
Profile Load(const Source& source, Depth depth);

// Loads several at a time. `use` gets each with its index, on any thread.
void ForEachProfile(const std::vector<Source>& sources, Depth depth,
                    const std::function<void(size_t, Profile&)>& use);

}  // namespace npud::analysis
