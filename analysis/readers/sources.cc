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
constexpr size_t kMaxHeadBytes = 4 << 20;
constexpr size_t kMaxNotedFiles = 3;
constexpr Ns kYear2010 = Ns{1'262'304'000} * 1'000'000'000;

// Why a JSON file in a folder of traces is none of them. A damaged one that is named like a
// trace counts, and fails later.
std::optional<std::string> WhyNoTrace(const std::string& path) {
  if (ContainsAny(BaseName(path), {".async_llm."}))
    return "it is a trace of vLLM's front end, which is not a rank";
  Input input(path);
  std::string head;
  do {
    if (!input.ReadMore(head)) {
      const bool is_damaged =
          ContainsAny(BaseName(path), {"trace", "rank"}) && ParseShallowJson(head).is_null();
      return is_damaged ? std::nullopt : std::optional("it is not a trace");
    }
    if (head.starts_with(std::string("{\"") + kMergedStem)) return "";
    if (ContainsAny(head, {"\"traceevents\"", "\"ph\""})) return std::nullopt;
  } while (head.size() < kMaxHeadBytes);
  return "it is not a trace";
}

void Search(const std::string& folder, int depth, std::vector<Source>& sources,
            std::vector<std::string>& passed_over) {
  if (auto source = AscendSource(folder)) return sources.push_back(*std::move(source));
  for (const std::string& path : ListFolder(folder, "", ".json")) {
    const std::string name = BaseName(path);
    if (IsFolder(path) || name.starts_with(kMergedStem) || name == "profiler_config.json" ||
        name.starts_with("._"))
      continue;
    if (const auto reason = WhyNoTrace(path); !reason) {
      sources.push_back({.path = path, .timelines = {path}});
    } else if (!reason->empty()) {
      passed_over.push_back(Printable(path) + ": " + *reason);
    }
  }
  for (const std::string& path : ListFolder(folder)) {
    if (IsFolder(path) && depth < kMaxFolderDepth && BaseName(path) != "cluster_analysis_output")
      Search(path, depth + 1, sources, passed_over);
  }
}

// vLLM names a trace dp1_..._rank0, and may count the ranks of each engine from 0.
void NumberEngines(std::vector<Source>& sources) {
  const auto number_in = [](const Source& source, const char* pattern) {
    const auto number = ParseInteger(FirstGroup(BaseName(source.path), pattern));
    return number.ok() ? *number : -1;
  };
  constexpr char kEngine[] = R"(^dp(\d{1,6})_)";
  std::map<int64_t, std::set<int64_t>> engines_of_rank;
  for (const Source& source : sources) {
    const int64_t engine = number_in(source, kEngine);
    const int64_t rank = number_in(source, R"(rank(\d{1,6}))");
    if (engine < 0 || rank < 0) return;
    engines_of_rank[rank].insert(engine);
  }
  if (std::ranges::all_of(engines_of_rank,
                          [](const auto& each) { return each.second.size() == 1; }))
    return;
  for (Source& source : sources) {
    source.engine = "dp" + std::to_string(number_in(source, kEngine));
    source.first_rank = number_in(source, kEngine) * (engines_of_rank.rbegin()->first + 1);
  }
}

std::string RolesOf(const std::vector<Source>& sources) {
  std::set<std::string> roles;
  for (const Source& source : sources) roles.insert(source.role);
  roles.erase("");
  return Join(std::vector<std::string>(roles.begin(), roles.end()), ", ");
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
    return ContainsAny(BaseName(source.path), {"_rank0_pid"}) ? CaptureIdOf(source.path) : "";
  };
  return sources.size() > 1 && !capture_of(sources[0]).empty() &&
         std::ranges::all_of(sources, [&](const Source& each) {
           return capture_of(each) == capture_of(sources[0]) && each.role == sources[0].role;
         });
}

}  // namespace

std::string CaptureIdOf(const std::string& path) {
  return FirstGroup(BaseName(path), R"(_rank\d+_pid\d+\.(.+)\.pt\.trace\.json)");
}

std::vector<Source> FindSources(const std::string& typed, std::vector<std::string>& notes) {
  std::error_code error;
  const std::string path = fs::canonical(typed, error);
  if (error) throw Error(typed + ": " + error.message());
  if (path.ends_with(".db")) return {{.path = path, .database = path}};
  if (!IsFolder(path)) {
    if (!FirstGroup(Lower(path), R"((\.csv)(?:\.gz)?$)").empty()) return {{.path = path}};
    return {{.path = path, .timelines = {path}}};
  }
  std::vector<Source> sources;
  std::vector<std::string> passed_over;
  Search(path, 0, sources, passed_over);
  if (sources.empty()) {
    throw Error(typed +
                ": the folder has no *.json or *.json.gz trace, and no Ascend or msprof folder" +
                (passed_over.empty() ? "" : "; " + passed_over[0]));
  }
  for (size_t i = 0; i < std::min(passed_over.size(), kMaxNotedFiles); ++i)
    notes.push_back(passed_over[i] + ", so it was skipped");
  if (passed_over.size() > kMaxNotedFiles)
    notes.push_back("also skipped " + std::to_string(passed_over.size() - kMaxNotedFiles) +
                    " more files");
  NumberEngines(sources);
  return sources;
}

std::vector<Source> FindSources(const Query& query, std::vector<std::string>& notes) {
  std::vector<Source> sources;
  for (const std::string& path : query.paths) {
    for (Source& source : FindSources(path, notes)) {
      source.role = RoleOf(source);
      source.communication_names = query.communication_names;
      sources.push_back(std::move(source));
    }
  }
  const std::string roles = RolesOf(sources);
  std::erase_if(sources, [&](const Source& each) {
    return !query.role.empty() && Lower(each.role) != Lower(query.role);
  });
  if (sources.empty())
    throw Error("no trace has that --role" + (roles.empty() ? "" : "; the roles are " + roles));
  return sources;
}

std::vector<Source> FindPeers(const Query& query, std::vector<std::string>& notes) {
  std::vector<Source> sources = FindSources(query, notes);
  if (const std::string roles = RolesOf(sources); roles.find(", ") != std::string::npos)
    throw Error("ranks of different roles cannot be compared; choose with --role from " + roles);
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
  } else if (source.timelines.empty()) {
    ReadKernelTable(source.path, profile);
  } else {
    ReadTimelines(source.timelines, depth, profile);
    if (profile.host.empty())
      profile.host = FirstGroup(BaseName(source.path), R"(^(.+)_rank\d+_pid)");
  }
  if (profile.rank < 0) {
    const auto rank = ParseInteger(FirstGroup(BaseName(source.path), R"(rank[-_]?(\d+))"));
    if (rank.ok()) profile.rank = *rank;
  }
  if (!source.engine.empty()) {
    profile.engine = source.engine;
    profile.rank_in_engine = std::clamp<int64_t>(profile.rank, 0, INT32_MAX);
    profile.rank = source.first_rank + profile.rank_in_engine;
    profile.notes.push_back("part of the engine " + source.engine +
                            ", whose rank numbers start at " + std::to_string(source.first_rank) +
                            " in this report");
  }
  profile.Finish(source.communication_names);
  RepairImpossibleTimes(profile);
  const std::deque<Span>& spans = profile.on_host.empty() ? profile.on_device : profile.on_host;
  if (!spans.empty() && profile.epoch + spans.front().start > kYear2010)
    profile.began_unix_ns = profile.epoch + spans.front().start;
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
        throw Error(
            sources[index].path +
            ": a JSON file in this capture is not in the profiler's format: " + error.what());
      } catch (...) {
        next = sources.size();
        throw;
      }
    }
  };
  std::vector<std::future<void>> readers(std::min<size_t>(
      sources.size(), std::clamp(std::thread::hardware_concurrency(), 1U, kMaxReaders)));
  for (auto& reader : readers)
    reader = std::async(std::launch::async | std::launch::deferred, work);
  for (auto& reader : readers) reader.get();
}

}  // namespace npud::analysis
