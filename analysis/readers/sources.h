// Finds the captures at a path, and reads them.
#pragma once

#include <functional>

#include "analysis/model/query.h"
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
  // Where several engines have ranks of the same numbers: this one's, and what to add to its ranks.
  std::string engine;
  int64_t first_rank = 0;
  std::vector<std::string> communication_names;  // As in Query.
};

// `notes` gets what was passed over. Each is an Error if there is no trace.

// A file, a capture's folder, or a folder with some up to five levels down.
std::vector<Source> FindSources(const std::string& path, std::vector<std::string>& notes);
// Those of the query's role, or all if it has none. Each has its `role`, which takes another read.
std::vector<Source> FindSources(const Query& query, std::vector<std::string>& notes);
// Likewise, but several roles are an Error.
std::vector<Source> FindPeers(const Query& query, std::vector<std::string>& notes);
// From the name that the shim gives a trace. Empty for any other.
std::string CaptureIdOf(const std::string& path);

Profile Load(const Source& source, Depth depth);

// Loads several at a time. `use` gets each with its index, on any thread.
void ForEachProfile(const std::vector<Source>& sources, Depth depth,
                    const std::function<void(size_t, Profile&)>& use);

}  // namespace npud::analysis
