#include "analysis/readers/sources.h"

#include <filesystem>
#include <future>
#include <regex>
#include <thread>

#include "analysis/readers/input.h"
#include "base/text.h"

namespace npud::analysis {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<std::string>;

constexpr int kMaxFolderDepth = 5;
constexpr unsigned kMaxReaders = 8;

std::string Leaf(const std::string& path) { return fs::path(path).filename(); }

bool IsFolder(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

// In order of name, which for the vendor's files is that of their time.
Paths Entries(const std::string& folder, std::string_view prefix = "",
              std::string_view suffix = "") {
  Paths paths;
  if (!IsFolder(folder)) return paths;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    const bool is_readable_kind = entry.is_regular_file(error) || entry.is_directory(error);
    const bool has_suffix =
        Lower(name).ends_with(suffix) || Lower(name).ends_with(std::string(suffix) + ".gz");
    if (is_readable_kind && name.starts_with(prefix) && has_suffix && !name.starts_with('.'))
      paths.push_back(entry.path());
    error.clear();
  }
  if (error) throw Error(folder + ": " + error.message());
  std::sort(paths.begin(), paths.end());
  return paths;
}

std::string Newest(const std::string& folder, std::string_view prefix, std::string_view suffix) {
  const Paths paths = Entries(folder, prefix, suffix);
  return paths.empty() ? "" : paths.back();
}

// msprof may have exported several times, and splits a large timeline into slices.
Paths TimelinesIn(const std::string& folder) {
  if (std::string view = Newest(folder, "trace_view", ".json"); !view.empty()) return {view};
  Paths exports = Entries(folder, "msprof_", ".json");
  std::erase_if(exports,
                [](const std::string& path) { return Leaf(path).starts_with("msprof_tx"); });
  const auto stamp = [](const std::string& path) { return path.substr(path.rfind('_')); };
  std::string newest;
  for (const std::string& path : exports) newest = std::max(newest, stamp(path));
  std::erase_if(exports, [&](const std::string& path) { return stamp(path) != newest; });
  return exports;
}

std::optional<Source> AscendSource(const fs::path& folder) {
  Source source{.path = folder};
  for (const char* name : {"ASCEND_PROFILER_OUTPUT", "mindstudio_profiler_output"}) {
    if (IsFolder(folder / name)) source.output_folder = folder / name;
    if (folder.filename() == name) source = {folder.parent_path(), folder};
  }
  source.database = Newest(source.path, "msprof_", ".db");
  if (source.output_folder.empty()) {
    for (const char* name : {"kernel_details.csv", "step_trace_time.csv", "op_summary"}) {
      if (!Newest(folder, name, "").empty()) source.output_folder = folder;
    }
    if (!source.database.empty()) source.output_folder = folder;
  }
  if (source.output_folder.empty()) {
    if (!Newest(folder, "profiler_info", ".json").empty() || Leaf(folder).starts_with("PROF_")) {
      throw Error(folder.string() +
                  ": it has not been parsed yet; run 'npuctl parse' on it, or msprof --export=on");
    }
    return std::nullopt;
  }
  source.timelines = TimelinesIn(source.output_folder);
  if (source.database.empty()) source.database = Newest(source.output_folder, "ascend_", ".db");
  return source;
}

void Search(const std::string& folder, int depth, std::vector<Source>& sources) {
  if (auto source = AscendSource(folder)) return sources.push_back(*std::move(source));
  for (const std::string& path : Entries(folder, "", ".json")) {
    const bool is_ours =
        Leaf(path).starts_with(kMergedStem) || Leaf(path) == "profiler_config.json";
    if (!is_ours && !IsFolder(path)) sources.push_back({.path = path, .timelines = {path}});
  }
  for (const std::string& path : Entries(folder)) {
    if (IsFolder(path) && depth < kMaxFolderDepth && Leaf(path) != "cluster_analysis_output")
      Search(path, depth + 1, sources);
  }
}

std::string Matched(const std::string& text, const char* pattern) {
  std::smatch match;
  return std::regex_search(text, match, std::regex(pattern)) ? match[1].str() : "";
}

void ReadIdentity(const Source& source, Profile& profile) {
  const std::string info = Newest(source.path, "profiler_info", ".json");
  const auto rank = ParseInteger(Matched(Leaf(info), R"(_(\d+)\.json)"));
  if (rank.ok()) profile.rank = *rank;
  profile.host = Matched(Leaf(source.path), R"(^(.+)_\d+_\d{14,}_ascend_)");
  if (const std::string path = Newest(source.path, "profiler_metadata", ".json"); !path.empty()) {
    if (Json metadata = ReadJsonFile(path); metadata.is_object())
      profile.metadata = std::move(metadata);
  }
}

void ReadCommunicationFiles(const Source& source, Profile& profile) {
  for (const std::string& folder : {source.path + "/analyze", source.output_folder}) {
    if (const auto path = Newest(folder, "communication.json", ""); !path.empty())
      profile.communication = ReadJsonFile(path);
    if (const auto path = Newest(folder, "communication_matrix.json", ""); !path.empty())
      profile.matrix = ReadJsonFile(path);
    for (const char* name : {"analysis.db", "communication_analyzer.db"}) {
      if (const auto path = Newest(folder, name, ".db"); !path.empty()) {
        ReadAnalysisDatabase(path, profile);
        profile.has_database = true;
      }
    }
  }
}

// MindSpore's CPU trace has no step labels, so the shim lists them beside it.
void ReadShimSteps(const Source& source, Profile& profile) {
  const std::string path = Newest(source.path, "npushim_steps", ".json");
  if (path.empty() || !profile.steps.empty()) return;
  for (const Json& step : ReadJsonFile(path)) {
    const auto start = ParseMicroseconds(Member(step, "begin_us").dump());
    const auto end = ParseMicroseconds(Member(step, "end_us").dump());
    if (start && end && Member(step, "step").is_number_integer())
      profile.steps.push_back({step["step"], *start, *end});
  }
}

void ReadAscend(const Source& source, Depth depth, Profile& profile) {
  const auto file = [&](std::string_view prefix) {
    return Newest(source.output_folder, prefix, ".csv");
  };
  const auto lacks = [&](const char* text) { profile.notes.emplace_back(text); };
  ReadIdentity(source, profile);
  if (!file("step_trace_time").empty()) ReadStepTable(file("step_trace_time"), profile);
  ReadCommunicationFiles(source, profile);
  if (!profile.reported_steps.empty()) profile.platform = Platform::kNpu;
  if (depth == Depth::kSteps && profile.reported_steps.empty()) depth = Depth::kSummary;
  const std::string kernels =
      file("kernel_details").empty() ? file("op_summary") : file("kernel_details");
  const bool has_text = !kernels.empty() || !source.timelines.empty();
  if (!source.database.empty()) {
    ReadProfilerDatabase(source.database, has_text ? Depth::kSteps : depth, profile);
    profile.has_database = true;
  }
  if (depth == Depth::kSteps || (!has_text && !source.database.empty())) return;
  if (!kernels.empty()) ReadKernelTable(kernels, profile);
  ReadTimelines(source.timelines, depth, profile);
  ReadShimSteps(source, profile);
  if (!file("memory_record").empty()) ReadMemoryRecords(file("memory_record"), profile);
  if (!file("operator_memory").empty() &&
      (depth == Depth::kEverything || !profile.peak_reserved_bytes)) {
    ReadOperatorMemory(file("operator_memory"), profile);
  }
  if (source.timelines.empty())
    lacks(
        "there is no timeline (trace_view.json), which would add operators, modules and the host's "
        "checks");
  if (kernels.empty())
    lacks("there is no kernel_details.csv, which would add each kernel's type, core and shapes");
  const auto has_no_core = [&](const Span& span) {
    return span.kind == Kind::kKernel && profile.DetailOf(span).unit == 0;
  };
  if (!kernels.empty() &&
      std::any_of(profile.on_device.begin(), profile.on_device.end(), has_no_core)) {
    lacks("its kernels have no type or core; --profiler-level Level1 would add them");
  }
  if (!has_text && profile.reported_steps.empty() && !profile.peak_reserved_bytes) {
    throw Error(
        source.output_folder +
        ": it holds no timeline, table or database; run 'npuctl parse --force' on the capture");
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
    ReadProfilerDatabase(source.database, std::max(depth, Depth::kSummary), profile);
  } else {
    ReadTimelines(source.timelines, depth, profile);
    if (profile.host.empty()) profile.host = Matched(Leaf(source.path), R"(^(.+)_rank\d+_pid)");
  }
  if (profile.rank < 0) {
    const auto rank = ParseInteger(Matched(Leaf(source.path), R"(rank[-_]?(\d+))"));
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
        if (profile.rank < 0) profile.rank = static_cast<int64_t>(index);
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
