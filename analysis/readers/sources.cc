#include "analysis/readers/sources.h"

#include <filesystem>
#include <future>
#include <thread>

#include "analysis/readers/ascend_folder.h"
#include "analysis/readers/folders.h"
#include "analysis/readers/input.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxFolderDepth = 5;
constexpr unsigned kMaxReaders = 8;

bool IsOurOwnFile(const std::string& path) {
  if (BaseName(path).starts_with(kMergedStem) || BaseName(path) == "profiler_config.json")
    return true;
  std::string head;
  Input(path).ReadMore(head);
  return head.starts_with(std::string("{\"") + kMergedStem);
}

void Search(const std::string& folder, int depth, std::vector<Source>& sources) {
  if (auto source = AscendSource(folder)) return sources.push_back(*std::move(source));
  for (const std::string& path : ListFolder(folder, "", ".json")) {
    if (!IsFolder(path) && !IsOurOwnFile(path))
      sources.push_back({.path = path, .timelines = {path}});
  }
  for (const std::string& path : ListFolder(folder)) {
    if (IsFolder(path) && depth < kMaxFolderDepth && BaseName(path) != "cluster_analysis_output")
      Search(path, depth + 1, sources);
  }
}

}  // namespace

std::vector<Source> FindSources(const std::string& typed) {
  std::error_code error;
  const std::string path = fs::canonical(typed, error);
  if (error) throw Error(typed + ": " + error.message());
  if (path.ends_with(".db")) return {{.path = path, .database = path}};
  if (!IsFolder(path)) return {{.path = path, .timelines = {path}}};
  std::vector<Source> sources;
  Search(path, 0, sources);
  if (sources.empty())
    throw Error(typed + ": it holds no *.json or *.json.gz trace, and no Ascend or msprof folder");
  return sources;
}

Profile Load(const Source& source, Depth depth) {
  Profile profile;
  profile.path = source.path;
  if (!source.output_folder.empty()) {
    ReadAscend(source, depth, profile);
  } else if (!source.database.empty()) {
    ReadProfilerDatabase(source.database, depth == Depth::kSteps ? Depth::kSummary : depth,
                         profile);
  } else {
    ReadTimelines(source.timelines, depth, profile);
    if (profile.host.empty())
      profile.host = FirstGroup(BaseName(source.path), R"(^(.+)_rank\d+_pid)");
  }
  if (profile.rank < 0) {
    const auto rank = ParseInteger(FirstGroup(BaseName(source.path), R"(rank[-_]?(\d+))"));
    if (rank.ok()) profile.rank = *rank;
  }
  profile.Finish();
  return profile;
}

void ForEachProfile(const std::vector<Source>& sources, Depth depth,
                    const std::function<void(size_t, Profile&)>& use) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t index = next++; index < sources.size(); index = next++) {
      try {
        Profile profile = Load(sources[index], depth);
        if (profile.rank < 0) {
          profile.rank = static_cast<int64_t>(index);
          profile.is_rank_guessed = sources.size() > 1;
        }
        use(index, profile);
      } catch (const Json::exception& error) {
        next = sources.size();
        throw Error(sources[index].path +
                    ": a JSON file there is not in the profiler's form: " + error.what());
      } catch (...) {
        next = sources.size();
        throw;
      }
    }
  };
  std::vector<std::future<void>> readers(std::min<size_t>(
      sources.size(), std::clamp(std::thread::hardware_concurrency(), 1U, kMaxReaders)));
  for (auto& reader : readers) reader = std::async(std::launch::async, work);
  for (auto& reader : readers) reader.get();
}

}  // namespace npud::analysis
