#include "analysis/readers/ascend_folder.h"

#include <algorithm>
#include <set>

#include "analysis/readers/folders.h"
#include "analysis/readers/input.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

// msprof may have exported several times, and splits a large file into slices.
Paths LatestExport(Paths files) {
  const auto stamp = [](const std::string& path) {
    return FirstGroup(BaseName(path), R"(_(\d{8,})\.)");
  };
  std::string began;
  for (const std::string& path : files) {
    if (FirstGroup(BaseName(path), "(_slice_[1-9])").empty()) began = std::max(began, stamp(path));
  }
  // A copy that is packed, or has a further suffix, comes after its original.
  std::set<std::string> stems;
  std::erase_if(files, [&](const std::string& path) {
    return stamp(path) < began || !stems.insert(FirstGroup(BaseName(path), "^([^.]*)")).second;
  });
  return files;
}

Paths TimelinesIn(const std::string& folder) {
  if (std::string view = Newest(folder, "trace_view", ".json"); !view.empty()) return {view};
  Paths exports = ListFolder(folder, "msprof_", ".json");
  std::erase_if(exports,
                [](const std::string& path) { return BaseName(path).starts_with("msprof_tx"); });
  return LatestExport(std::move(exports));
}

Paths KernelTablesIn(const std::string& folder) {
  if (std::string table = Newest(folder, "kernel_details", ".csv"); !table.empty()) return {table};
  Paths tables = ListFolder(folder, "op_summary", ".csv");
  const auto is_renamed = [](const std::string& path) {
    return FirstGroup(BaseName(path), R"(^(op_summary)(_slice)?[_\d]*\.)").empty();
  };
  if (!tables.empty() && std::ranges::all_of(tables, is_renamed)) return {tables.back()};
  std::erase_if(tables, is_renamed);
  return LatestExport(std::move(tables));
}

void ReadIdentity(const Source& source, Profile& profile) {
  const std::string info = Newest(source.path, "profiler_info", ".json");
  const auto rank = ParseInteger(FirstGroup(BaseName(info), R"(_(\d+)\.json)"));
  if (rank.ok()) profile.rank = *rank;
  profile.host = FirstGroup(BaseName(source.path), R"(^(.+)_\d+_\d{14,}_ascend_)");
  profile.has_clock_jump = !Newest(source.path, "npushim_clock_jump", ".json").empty();
  if (const std::string path = Newest(source.path, "profiler_metadata", ".json"); !path.empty()) {
    if (Json metadata = ReadJsonFile(path); metadata.is_object())
      profile.metadata = std::move(metadata);
  }
}

void ReadCommunicationFiles(const Source& source, Profile& profile) {
  for (const std::string& folder : {source.path + "/analyze", source.output_folder}) {
    for (const auto& [name, json] : {std::pair("communication.json", &profile.communication),
                                     std::pair("communication_matrix.json", &profile.matrix)}) {
      const std::string path = Newest(folder, name, "");
      if (!path.empty()) *json = ReadJsonFile(path);
    }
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

}  // namespace

std::optional<Source> AscendSource(const std::filesystem::path& folder) {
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
    if (!Newest(folder, "profiler_info", ".json").empty() ||
        BaseName(folder).starts_with("PROF_")) {
      throw Error(folder.string() +
                  ": it has not been parsed yet; run 'npuctl parse' on it, or msprof --export=on");
    }
    return std::nullopt;
  }
  source.timelines = TimelinesIn(source.output_folder);
  if (source.database.empty()) source.database = Newest(source.output_folder, "ascend_", ".db");
  return source;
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
  const Paths kernels = KernelTablesIn(source.output_folder);
  const bool has_text = !kernels.empty() || !source.timelines.empty();
  if (!source.database.empty()) {
    ReadProfilerDatabase(source.database, has_text ? Depth::kSteps : depth, profile);
    profile.has_database = true;
  }
  if (depth == Depth::kSteps || (!has_text && !source.database.empty())) return;
  for (const std::string& table : kernels) ReadKernelTable(table, profile);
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
  if (!kernels.empty() && std::ranges::any_of(profile.on_device, has_no_core)) {
    lacks("its kernels have no type or core; --profiler-level Level1 would add them");
  }
  if (!has_text && profile.reported_steps.empty() && !profile.peak_reserved_bytes) {
    throw Error(
        source.output_folder +
        ": it holds no timeline, table or database; run 'npuctl parse --force' on the capture");
  }
}

}  // namespace npud::analysis
