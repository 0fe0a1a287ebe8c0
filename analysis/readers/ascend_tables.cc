#include <cmath>

#include "analysis/readers/csv.h"
#include "analysis/readers/readers.h"
#include "common/api/wording.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

constexpr int64_t kRowsToTellRounding = 10;

int32_t StepIn(const CsvReader& table, size_t column) {
  const double step = table.Number(column).value_or(kNoStep);
  return step >= 0 && step <= INT32_MAX ? static_cast<int32_t>(step) : kNoStep;
}

void RaisePeak(std::optional<int64_t>& peak, std::optional<double> megabytes) {
  if (megabytes) peak = std::max(peak.value_or(0), static_cast<int64_t>(*megabytes * 0x1p20));
}

// A spreadsheet keeps 15 digits of a number, and often saves only 6. A start time has 19.
void RefuseRoundedTime(std::string_view cell, const std::string& path) {
  constexpr size_t kExactLength = 17;
  const size_t exponent = cell.find_first_of("eE");
  if (exponent < kExactLength && cell.substr(exponent + 1).starts_with('+')) {
    throw Error(path + ": a spreadsheet has rounded the start times, for example to " +
                Printable(cell) + "; use the file as the profiler wrote it");
  }
}

void NoteShortRows(const CsvReader& table, const std::string& path, Profile& profile) {
  if (table.short_rows() == 0) return;
  profile.notes.push_back(path.substr(path.rfind('/') + 1) +
                          " has rows with missing cells; skipped " +
                          std::to_string(table.short_rows()) + " of them");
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
  const size_t device = table.Find({"Device_id"});
  const auto counters = [&] {
    KernelCounters read;
    for (const auto& [heading, field] : kCounterColumns)
      read.*field = table.Number(table.Find({heading})).value_or(0);
    read.blocks = std::llround(table.Number(table.Find({"Block Dim", "Block Num"})).value_or(0));
    read.is_dynamic = table.Cell(table.Find({"OP State"})) == "dynamic";
    return read;
  };
  profile.platform = Platform::kNpu;
  StringPool& names = profile.names;
  int64_t rows = 0, bad_rows = 0, rounded_rows = 0;
  std::string first_error;
  while (table.NextRow()) {
    ++rows;
    const std::string_view start_text = table.Cell(start);
    RefuseRoundedTime(start_text, path);
    rounded_rows += static_cast<int64_t>(start_text.size() == 16 && start_text.ends_with('0') &&
                                         start_text.find_first_of(".,") == std::string_view::npos);
    table.RefuseAmbiguousNumber(duration);
    try {
      const auto began = table.Microseconds(start);
      if (!began) continue;
      const Ns length = table.Microseconds(duration).value_or(-1);
      if (length < 0) table.FailAt(duration);
      const auto cube_us = table.Number(cube_time);
      AddAscendKernel(
          {.start = *began,
           .end = EndOf(*began, length),
           .name = names.Intern(table.Cell(name)),
           .step = StepIn(table, step),
           .device = static_cast<uint8_t>(std::llround(table.Number(device).value_or(0)))},
          {names.Intern(table.Cell(shape)), names.Intern(table.Cell(type)),
           names.Intern(table.Cell(core))},
          cube_us ? std::optional(*cube_us > 0) : std::nullopt, profile, counters);
    } catch (const Error& error) {
      if (bad_rows++ == 0) first_error = error.what();
    }
  }
  if (2 * bad_rows > rows) throw Error(first_error);
  if (bad_rows > 0)
    profile.notes.push_back("skipped " + Counted(bad_rows, "damaged row") + ": " + first_error);
  if (rounded_rows == rows && rows >= kRowsToTellRounding) {
    profile.notes.emplace_back(
        "a spreadsheet has rounded the start times to 10 us, so short gaps and overlaps are wrong");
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
