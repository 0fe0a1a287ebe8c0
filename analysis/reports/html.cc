#include <absl/strings/str_cat.h>

#include "analysis/reports/charts.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

constexpr size_t kMaxPageRows = 200;
constexpr size_t kOpenRows = 25;
constexpr size_t kMaxPageCellBytes = 600;

// The page runs no script and loads nothing, and its policy holds it to that.
constexpr char kHead[] = R"(<!doctype html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width"><style>
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em; color: #1c2128; background: #fff }
h2, summary { font-size: 1.15em; font-weight: 600; margin: 1.4em 0 .5em }
p, li { overflow-wrap: anywhere }
.headline { border-left: 4px solid #3b75af; background: #f1f5fa; padding: .5em .9em; margin: .4em 0 }
rect { shape-rendering: crispEdges }
svg { width: 100%; font-size: 12px } #differences { font-family: monospace } .slow { fill: #cc2828 }
#flames text { font: 11px monospace; pointer-events: none }
details { overflow-x: auto } summary { cursor: pointer }
table { border-collapse: collapse; font-size: 13px; width: 100% }
th, td { border-bottom: 1px solid #dde1e6; padding: 4px 8px; text-align: left; vertical-align: top }
td { white-space: pre-wrap; overflow-wrap: anywhere; min-width: 5em }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums } th.number { white-space: normal }
</style>)";

std::string TableHtml(const Table& table) {
  std::string html = absl::StrCat("<details", table.rows.size() <= kOpenRows ? " open" : "",
                                  "><summary>", EscapeHtml(table.title));
  if (table.rows.size() > kMaxPageRows)
    absl::StrAppend(&html, " (the first ", kMaxPageRows, " of ", table.rows.size(), " rows)");
  html += "</summary><table><tr>";
  std::map<size_t, const char*> styles;  // Of the columns that hold anything.
  for (size_t column = 0; column < table.columns.size(); ++column) {
    const auto cell = [&](const Json& row) -> const Json& { return row[column]; };
    if (std::ranges::all_of(table.rows, &Json::is_null, cell)) continue;
    styles[column] =
        std::ranges::any_of(table.rows, &Json::is_number, cell) ? " class=number>" : ">";
    absl::StrAppend(&html, "<th", styles[column], EscapeHtml(table.columns[column]));
  }
  for (size_t row = 0; row < std::min(table.rows.size(), kMaxPageRows); ++row) {
    html += "<tr>";
    for (const auto& [column, style] : styles) {
      absl::StrAppend(&html, "<td", style,
                      EscapeHtml(CellText(table.rows[row][column]).substr(0, kMaxPageCellBytes)));
    }
  }
  return html + "</table></details>\n";
}

}  // namespace

std::string PageStart(const std::string& title) {
  return absl::StrCat(kHead, "<title>", EscapeHtml(title), "</title><h1>", EscapeHtml(title),
                      "</h1>\n");
}

std::string ReportHtml(const Report& report) {
  std::string html;
  if (!report.subtitle.empty())
    absl::StrAppend(&html, "<p>", EscapeHtml(report.subtitle), "</p>\n");
  std::vector<std::string> headlines = report.conclusions;
  headlines.insert(headlines.end(), report.headlines.begin(), report.headlines.end());
  for (const std::string& headline : headlines) {
    std::vector<std::string> lines = SplitList(headline, '\n');
    for (std::string& line : lines) line = EscapeHtml(line);
    if (lines.size() > 1) lines[0] = "<b>" + lines[0] + "</b>";
    absl::StrAppend(&html, "<p class=headline>", Join(lines, "<br>"), "</p>\n");
  }
  if (!report.bars.empty()) html += StepChart(report.bars);
  html += RankByStepChart(report.heat_map) + TimelineChart(report.timeline);
  if (!report.links.empty()) html += LinkChart(report.links);
  if (!report.differences_ms.empty()) html += DifferenceChart(report.differences_ms);
  for (const Table& table : report.tables) {
    if (!table.rows.empty()) html += TableHtml(table);
  }
  if (!report.notes.empty()) html += "<h2>Notes</h2>";
  for (const std::string& note : report.notes)
    absl::StrAppend(&html, "<p>", EscapeHtml(note), "</p>\n");
  return html;
}

void WriteHtml(const std::string& path, Report& report) {
  WriteTextFile(path, PageStart(report.title) + ReportHtml(report), report);
}

}  // namespace npud::analysis
