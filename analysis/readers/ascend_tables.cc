#include "analysis/readers/csv.h"
#include "analysis/readers/readers.h"

namespace npud::analysis {
namespace {

int32_t StepIn(const CsvReader& table, size_t column) {
  const double step = table.Number(column).value_or(kNoStep);
  return step >= 0 && step <= INT32_MAX ? static_cast<int32_t>(step) : kNoStep;
}

void RaisePeak(std::optional<int64_t>& peak, std::optional<double> megabytes) {
  if (megabytes) peak = std::max(peak.value_or(0), static_cast<int64_t>(*megabytes * 0x1p20));
}

void NoteShortRows(const CsvReader& table, const std::string& path, Profile& profile) {
  if (table.short_rows() == 0) return;
  profile.notes.push_back(path.substr(path.rfind('/') + 1) + " has rows that lack cells; " +
                          std::to_string(table.short_rows()) + " left out");
}

}  // namespace

void ReadKernelTable(const std::string& path, Profile& profile) {
  CsvReader table(path);
  const size_t name = table.Require({"Name", "Op Name"});
  const size_t start = table.Require({"Start Time(us)", "Task Start Time(us)"});
  const size_t duration = table.Require({"Duration(us)", "Task Duration(us)"});
  const size_t step = table.Find({"Step Id"});
  const size_t type = table.Find({"Type", "OP Type"});
  const size_t core = table.Find({"Accelerator Core", "Task Type"});
  const size_t shape = table.Find({"Input Shapes"});
  const size_t cube_time = table.Find({"mac_time(us)", "aicore_time(us)"});
  profile.platform = Platform::kNpu;
  StringPool& names = profile.names;
  while (table.NextRow()) {
    const auto began = table.Microseconds(start);
    if (!began) continue;
    const auto cube_us = table.Number(cube_time);
    AddAscendKernel({.start = *began,
                     .end = EndOf(*began, table.Microseconds(duration).value_or(0)),
                     .name = names.Intern(table.Cell(name)),
                     .step = StepIn(table, step)},
                    {names.Intern(table.Cell(shape)), names.Intern(table.Cell(type)),
                     names.Intern(table.Cell(core))},
                    cube_us ? std::optional(*cube_us > 0) : std::nullopt, profile);
  }
  NoteShortRows(table, path, profile);
}

void ReadStepTable(const std::string& path, Profile& profile) {
  CsvReader table(path);
  const size_t step = table.Require({"Step"});
  table.Require({"Computing"});
  while (table.NextRow()) {
    StepTimes& times = profile.reported_steps.emplace_back(StepTimes{StepIn(table, step)});
    for (const StepColumn& column : kStepColumns)
      times.*column.field = table.Number(table.Find({column.heading})).value_or(0);
  }
  NoteShortRows(table, path, profile);
}

void ReadMemoryRecords(const std::string& path, Profile& profile) {
  CsvReader table(path);
  const size_t reserved = table.Require({"Total Reserved(MB)"});
  const size_t allocated = table.Find({"Total Allocated(MB)"});
  const size_t component = table.Find({"Component"});
  while (table.NextRow()) {
    const bool is_whole_process = table.Cell(component) == "APP";
    RaisePeak(is_whole_process ? profile.peak_process_bytes : profile.peak_reserved_bytes,
              table.Number(reserved));
    RaisePeak(profile.peak_allocated_bytes, table.Number(allocated));
  }
  if (!profile.peak_reserved_bytes) profile.peak_reserved_bytes = profile.peak_process_bytes;
  if (profile.peak_process_bytes) {
    profile.peak_process_bytes = std::max(profile.peak_process_bytes, profile.peak_reserved_bytes);
  }
  NoteShortRows(table, path, profile);
}

void ReadOperatorMemory(const std::string& path, Profile& profile) {
  CsvReader table(path);
  const size_t size = table.Require({"Size(KB)"});
  const size_t time = table.Require({"Allocation Time(us)"});
  const size_t allocated = table.Find({"Allocation Total Allocated(MB)"});
  const size_t reserved = table.Find({"Allocation Total Reserved(MB)"});
  while (table.NextRow()) {
    RaisePeak(profile.peak_reserved_bytes, table.Number(reserved));
    RaisePeak(profile.peak_allocated_bytes, table.Number(allocated));
    if (const auto at = table.Microseconds(time)) {
      profile.allocations.push_back(
          {*at, static_cast<int64_t>(table.Number(size).value_or(0) * 1024)});
    }
  }
  NoteShortRows(table, path, profile);
}

}  // namespace npud::analysis
