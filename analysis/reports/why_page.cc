#include "analysis/reports/why_page.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "analysis/reports/charts.h"
#include "analysis/reports/svg.h"
#include "common/api/wording.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

constexpr size_t kMaxFlameGraphs = 3;
constexpr int kMaxFlameDepth = 96;

std::string FlameGraph(const std::vector<why::FlameNode>& nodes, const char* title) {
  if (nodes.empty() || nodes[0].seconds <= 0) return "";
  constexpr double kRow = 18;
  constexpr double kLetterWidth = 6.8;
  struct Placed {
    double next_child_x = 0;
    int depth = 0;
  };
  std::vector<Placed> placed(nodes.size());
  std::string shapes;
  int deepest = 0;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const why::FlameNode& node = nodes[i];
    const double width = kChartWidth * std::max(node.seconds, 0.0) / nodes[0].seconds;
    if (i > 0) {
      placed[i] = {placed[node.parent].next_child_x, placed[node.parent].depth + 1};
      placed[node.parent].next_child_x += width;
    }
    const auto [x, depth] = placed[i];
    if (width < 1.5 || depth > kMaxFlameDepth) continue;
    deepest = std::max(deepest, depth);
    // A few samples always differ by chance, so a narrow box has less colour.
    const double growth =
        (node.seconds - node.usual_seconds) / (node.seconds + 0.05 * nodes[0].seconds);
    shapes += Box(x, kRow * depth, width - 0.5, kRow - 1,
                  growth < -0.1 ? "#b9d3ee" : RedOf(0.08 + 0.62 * std::max(growth, 0.0)),
                  absl::StrCat(node.frame, ": ", FormatSeconds(node.seconds), "; usually ",
                               FormatSeconds(node.usual_seconds)));
    const size_t open = node.frame.find(" (");
    const size_t slash = node.frame.rfind('/');
    const std::string text = slash == std::string::npos || open > slash
                                 ? node.frame
                                 : node.frame.substr(0, open + 2) + node.frame.substr(slash + 1);
    const auto room = static_cast<size_t>(std::max(width - 6, 0.0) / kLetterWidth);
    if (room < 5) continue;
    shapes += Label(x + 3, kRow * depth + 13, "start",
                    text.size() <= room ? text : ValidUtf8(text.substr(0, room - 1)) + "…");
  }
  return Figure("flames", title, kRow * (deepest + 1), shapes);
}

std::string FindingHtml(const why::Finding& finding) {
  std::string html = absl::StrCat("<p class=headline><b>", EscapeHtml(finding.summary), "</b> (",
                                  NameOf(finding.cause), ")");
  for (const std::string& frame : finding.where)
    absl::StrAppend(&html, "<br><code>", EscapeHtml(frame), "</code>");
  return absl::StrCat(html, "<br>", EscapeHtml(finding.evidence), "<br><b>What to do:</b> ",
                      EscapeHtml(finding.remedy), "</p>\n");
}

}  // namespace

void WriteWhyPage(const std::string& path, const std::vector<why::Answer>& answers,
                  const std::map<std::string, Report>& captures, Report& report) {
  std::string html = PageStart("npuctl why");
  for (const why::Answer& answer : answers) {
    absl::StrAppend(&html, "<h2>", EscapeHtml(answer.job), ": ", NameOf(answer.state), "</h2><p>",
                    ReplaceAll(EscapeHtml(answer.headline), "\n", "<br>"), "</p>\n");
    for (const why::Finding& finding : answer.findings) html += FindingHtml(finding);
    for (const std::string& note : answer.notes)
      absl::StrAppend(&html, "<p>", EscapeHtml(note), "</p>\n");
    html += RankByStepChart(answer.heat_map);
    size_t graphs = 0;
    for (const why::Finding& finding : answer.findings) {
      if (finding.flames.empty() || ++graphs > kMaxFlameGraphs) continue;
      absl::StrAppend(&html, FlameGraph(finding.flames, "What takes longer than usual"), "<p>",
                      EscapeHtml(finding.summary),
                      " The width of a box shows its time in those steps. Red boxes take longer "
                      "than usual, and blue boxes take less time.</p>\n");
    }
    if (graphs == 0) html += FlameGraph(answer.flames, "Where the time is spent");
    if (captures.contains(answer.job) && !answer.is_earlier_run)
      html += "<h2>From the capture of " + EscapeHtml(answer.job) + "</h2>" +
              ReportHtml(captures.at(answer.job));
  }
  WriteTextFile(path, html, report);
}

}  // namespace npud::analysis
