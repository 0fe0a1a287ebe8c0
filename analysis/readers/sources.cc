#include "analysis/readers/sources.h"

#include <filesystem>
#include <future>
#include <set>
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
constexpr size_t kMaxRoleBytes = 256;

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

// A trace has it among its first members, and a vendor's folder in a file of its own.
std::string RoleOf(const Source& source) {
  const std::string file =
      IsFolder(source.path) ? Newest(source.path, "npushim_role", ".json") : source.path;
  std::string head;
  if (!file.empty() && source.path != source.database) Input(file).ReadMore(head);
  constexpr std::string_view kKey = R"("npushim_role": ")";
  const size_t at = head.find(kKey);
  if (at == std::string::npos || at > head.find("traceEvents")) return "";
  const size_t start = at + kKey.size();
  return ValidUtf8(head.substr(start, std::min(head.find('"', start) - start, kMaxRoleBytes)));
}

// Processes that are in no process group, such as Ray's actors, all call themselves rank 0.
bool AreUngrouped(const std::vector<Source>& sources) {
  const auto capture_of = [](const Source& source) {
    return FirstGroup(BaseName(source.path), R"(_rank0_pid\d+\.([^.]+)\.pt\.trace)");
  };
  return sources.size() > 1 && !capture_of(sources[0]).empty() &&
         std::ranges::all_of(sources, [&](const Source& each) {
           return capture_of(each) == capture_of(sources[0]) && each.role == sources[0].role;
         });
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

std::vector<Source> FindSourcesWithRoles(const std::string& path) {
  std::vector<Source> sources = FindSources(path);
  for (Source& source : sources) source.role = RoleOf(source);
  return sources;
}

std::vector<Source> FindSourcesOfRole(const std::string& path, const std::string& role) {
  std::vector<Source> sources = FindSourcesWithRoles(path);
  std::set<std::string> roles;
  for (const Source& source : sources) roles.insert(source.role);
  roles.erase("");
  const std::string names = Join(std::vector<std::string>(roles.begin(), roles.end()), ", ");
  if (role.empty() && roles.size() > 1)
    throw Error(path + ": ranks of different roles cannot be compared; choose with --role from " +
                names);
  std::erase_if(sources, [&](const Source& each) {
    return !role.empty() && Lower(each.role) != Lower(role);
  });
  if (sources.empty())
    throw Error(path + ": no trace has that --role" +
                (names.empty() ? "" : "; the roles are " + names));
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
  const bool are_ungrouped = AreUngrouped(sources);
  const auto work = [&] {
    for (size_t index = next++; index < sources.size(); index = next++) {
      try {
        Profile profile = Load(sources[index], depth);
        if (profile.rank < 0 || are_ungrouped) {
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
