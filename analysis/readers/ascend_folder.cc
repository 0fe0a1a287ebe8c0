#include "analysis/readers/ascend_folder.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "analysis/model/communication_names.h"
#include "analysis/model/database.h"
#include "analysis/readers/csv.h"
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
  if (const std::string path = Newest(source.path, "npushim_job", ".json"); !path.empty())
    profile.job = TextIn(ReadJsonFile(path), "npushim_job");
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

// The vendor's step times count such a kernel as computing, so they are then not enough.
bool HasFusedKernels(const Source& source, const Paths& kernel_tables) {
  constexpr int kRowsToLookAt = 5000;  // Several layers.
  std::set<std::string> names;
  if (!kernel_tables.empty()) {
    CsvReader table(kernel_tables[0]);
    const size_t name = table.Find({"Name", "Op Name"});
    for (int row = 0; row < kRowsToLookAt && table.NextRow(); ++row)
      names.emplace(table.Cell(name));
  } else if (!source.database.empty()) {
    Database(source.database, Database::Mode::kRead)
        .QueryIfPresent(
            {"COMPUTE_TASK_INFO"},
            "SELECT value FROM STRING_IDS WHERE id IN (SELECT name FROM COMPUTE_TASK_INFO)",
            [&](const Database::Row& row) { names.emplace(row.Text(0)); });
  }
  return std::ranges::any_of(names, [&](const std::string& name) {
    return !name.starts_with("hcom") && IsCommunication(name, source.communication_names);
  });
}

// Only the raw data has them.
void ReadCoreCounts(const Source& source, Profile& profile) {
  Paths raw = ListFolder(source.path, "PROF_");
  raw.push_back(source.path);
  for (const std::string& folder : raw) {
    for (const std::string& device : IsFolder(folder) ? ListFolder(folder, "device_") : Paths()) {
      for (const std::string& path : IsFolder(device) ? ListFolder(device, "info.json") : Paths()) {
        if (path.ends_with(".done")) continue;
        std::string text;
        Input(path).ReadMore(text);
        const Json info = ParseShallowJson(text);
        for (const Json& each : Member(info, "DeviceInfo")) {
          const auto count = [&](const char* key) {
            return std::llround(std::clamp(NumberIn(each, key), 0.0, 1024.0));
          };
          profile.cube_cores = count("ai_core_num");
          profile.vector_cores = count("aiv_num");
        }
      }
    }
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
                  ": the capture has not been parsed yet; run 'npuctl parse' or 'msprof "
                  "--export=on' on it");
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
  const bool needs_only_kernels = depth == Depth::kSteps && HasFusedKernels(source, kernels);
  if (needs_only_kernels) depth = Depth::kSummary;
  if (depth == Depth::kEverything) ReadCoreCounts(source, profile);
  const bool has_text = !kernels.empty() || !source.timelines.empty();
  if (!source.database.empty()) {
    ReadProfilerDatabase(source.database, has_text ? Depth::kSteps : depth, profile);
    profile.has_database = true;
  }
  if (depth == Depth::kSteps || (!has_text && !source.database.empty())) return;
  for (const std::string& table : kernels) ReadKernelTable(table, profile);
  if (needs_only_kernels) return;
  ReadTimelines(source.timelines, depth, profile);
  ReadShimSteps(source, profile);
  if (!file("memory_record").empty()) ReadMemoryRecords(file("memory_record"), profile);
  if (!file("operator_memory").empty() &&
      (depth == Depth::kEverything || !profile.peak_reserved_bytes)) {
    ReadOperatorMemory(file("operator_memory"), profile);
  }
  if (source.timelines.empty())
    lacks(
        "there is no timeline (trace_view.json), so operators, modules and the checks of the host "
        "are missing");
  // A capture of the CPU alone has the same layout, but no PROF_* folder and no kernels to list.
  const bool used_npu = profile.platform == Platform::kNpu ||
                        BaseName(source.path).starts_with("PROF_") ||
                        !ListFolder(source.path, "PROF_").empty();
  if (kernels.empty() && used_npu)
    lacks(
        "there is no kernel_details.csv, so the type, core and shapes of each kernel are missing");
  const auto has_no_core = [&](const Span& span) {
    return span.kind == Kind::kKernel && profile.DetailOf(span).unit == 0;
  };
  if (!kernels.empty() && std::ranges::any_of(profile.on_device, has_no_core)) {
    lacks("the kernels have no type or core; to record them, capture with --profiler-level Level1");
  }
  if (!has_text && profile.reported_steps.empty() && !profile.peak_reserved_bytes) {
    throw Error(source.output_folder +
                ": the folder has no timeline, table or database; run 'npuctl parse --force' on "
                "the capture");
  }
}

}  // namespace npud::analysis
