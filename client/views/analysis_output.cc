#include "client/views/analysis_output.h"

#include <absl/strings/str_cat.h>

#include <csignal>
#include <future>

#include "analysis/readers/archive.h"
#include "analysis/readers/input.h"
#include "client/shell/progress.h"

namespace npud {
namespace {

constexpr size_t kMaxTerminalCellWidth = 90;
constexpr int64_t kProgressStepBytes = 256 << 20;

void EndWithoutDraft(int number) {
  analysis::DraftFile::RemoveUnpublished();
  std::signal(number, SIG_DFL);
  std::raise(number);
}

// A handler may not remove a folder, so it leaves that to the thread that waits for the analysis.
std::atomic<int> pending_signal = 0;

void OnEndingSignal(int number) {
  analysis::UnpackedArchive::AnyExists() ? pending_signal.store(number) : EndWithoutDraft(number);
}

void EndIfSignalled() {
  if (pending_signal == 0) return;
  analysis::UnpackedArchive::RemoveAll();
  EndWithoutDraft(pending_signal);
}

void PrintHeadlines(const std::vector<std::string>& headlines) {
  for (const std::string& headline : headlines) {
    const char* indent = "";
    for (const std::string& line : SplitList(headline, '\n'))
      PrintLine(std::exchange(indent, "   ") + line);
  }
}

void PrintReportTable(const analysis::Table& table) {
  const size_t shown = std::min(table.rows.size(), table.terminal_rows);
  if (shown == 0) return;
  std::vector<Row> rows = {table.columns};
  for (size_t i = 0; i < shown; ++i) {
    Row& row = rows.emplace_back();
    for (const analysis::Json& cell : table.rows[i]) {
      const std::string text = analysis::CellText(cell);
      const std::string cut = CutToWidth(text, kMaxTerminalCellWidth);
      row.push_back(cut == text ? text : cut + "...");
    }
  }
  PrintLine("");
  PrintLine(table.title + (shown < table.rows.size()
                               ? absl::StrCat(" (", shown, " of ", table.rows.size(), " rows)")
                               : ""));
  PrintTable(rows);
}

}  // namespace

absl::StatusOr<analysis::Report> RunAnalysis(const std::function<analysis::Report()>& analysis) {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(number, OnEndingSignal) == SIG_IGN) std::signal(number, SIG_IGN);
  }
  // Deferred only if there is no thread to be had.
  auto report = std::async(std::launch::async | std::launch::deferred, analysis);
  ProgressDisplay display(stderr);
  while (report.wait_for(std::chrono::milliseconds(500)) == std::future_status::timeout) {
    EndIfSignalled();
    const int64_t bytes = analysis::BytesRead();
    display.Show(bytes < kProgressStepBytes
                     ? "Reading"
                     : "Reading: over " + FormatBytes(bytes - bytes % kProgressStepBytes),
                 "; " + FormatBytes(bytes) + " so far");
  }
  EndIfSignalled();
  try {
    return report.get();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(
        "there is not enough memory; analyse fewer ranks or steps at a time");
  } catch (const analysis::Json::exception& failure) {
    return absl::DataLossError(absl::StrCat(
        "a communication or metadata file is not in the profiler's format: ", failure.what()));
  } catch (const std::exception& failure) {
    return absl::UnknownError(failure.what());
  }
}

void PrintReport(const analysis::Report& report) {
  PrintHeadlines(report.headlines);
  for (const analysis::Table& table : report.tables) PrintReportTable(table);
  if (!report.notes.empty() || !report.files.empty()) PrintLine("");
  for (const std::string& note : report.notes) PrintLine("Note: " + note);
  for (const std::string& file : report.files) PrintLine("Wrote " + file);
  if (!report.conclusions.empty()) PrintLine("");
  PrintHeadlines(report.conclusions);
}

Json ReportAsJson(const analysis::Report& report) {
  Json json = report.json;
  json.update({{"headlines", report.headlines}, {"notes", report.notes}, {"files", report.files}});
  for (const std::string& text : report.conclusions) json["headlines"].push_back(text);
  return json;
}

}  // namespace npud
