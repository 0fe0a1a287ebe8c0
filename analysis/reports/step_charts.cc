// Pictures of ranks against steps.
#include <absl/strings/str_cat.h>

#include "analysis/reports/svg.h"
#include "common/api/wording.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

constexpr size_t kMaxHeatRows = 128;

std::string StepsText(const why::StepRange& steps) {
  return steps.end - steps.first == 1 ? absl::StrCat("step ", steps.first)
                                      : absl::StrCat("steps ", steps.first, "-", steps.end - 1);
}

}  // namespace

std::string RedOf(double heat) {
  heat = std::clamp(heat, 0.0, 1.0);
  return absl::StrFormat("rgb(%.0f,%.0f,%.0f)", 246 - 42 * heat, 243 - 203 * heat,
                         236 - 196 * heat);
}

std::string RankByStepChart(const why::HeatMap& map) {
  if (map.ranks.empty()) return "";
  // Past the limit, a row shows the busiest of several ranks.
  const size_t per_row = (map.ranks.size() - 1) / kMaxHeatRows + 1;
  const size_t rows = (map.ranks.size() - 1) / per_row + 1;
  const double height = std::clamp(400.0 / static_cast<double>(rows), 4.0, 22.0);
  const double width = (kChartWidth - kChartMargin) / static_cast<double>(map.columns.size());
  // One stall must not turn all other steps white.
  std::vector<double> lengths = map.step_seconds;
  std::ranges::sort(lengths);
  const double top_s = std::max(std::min(lengths.back(), 4 * lengths[lengths.size() / 4]), 1e-6);
  constexpr double kBars = 56;
  std::string shapes = Label(kChartMargin - 6, 12, "end", FormatSeconds(top_s)) +
                       Label(kChartMargin - 6, kBars - 6, "end", "0");
  const size_t label_every = (map.columns.size() - 1) / 8 + 1;
  for (size_t column = 0; column < map.columns.size(); ++column) {
    const double x = kChartMargin + width * static_cast<double>(column);
    const double bar = (kBars - 4) * std::min(map.step_seconds[column] / top_s, 1.0);
    shapes += Box(x, kBars - 4 - bar, width, bar, "#8fa9c4",
                  StepsText(map.columns[column]) + ": " + FormatSeconds(map.step_seconds[column]));
    if (column % label_every == 0) {
      shapes += Label(x, kBars + height * static_cast<double>(rows) + 16, "start",
                      absl::StrCat(map.columns[column].first));
    }
    for (size_t row = 0; row < rows; ++row) {
      size_t busiest = row * per_row;
      for (size_t i = busiest; i < std::min((row + 1) * per_row, map.ranks.size()); ++i) {
        if (map.busy_seconds[i][column] > map.busy_seconds[busiest][column]) busiest = i;
      }
      const std::optional<double> busy = map.busy_seconds[busiest][column];
      const double y = kBars + height * static_cast<double>(row);
      shapes +=
          Box(x, y, width, height - (height > 8 ? 1 : 0), busy ? RedOf(*busy / top_s) : "#d5d9de",
              absl::StrCat("rank ", map.ranks[busiest], ", ", StepsText(map.columns[column]), ": ",
                           busy ? "busy for " + FormatSeconds(*busy) : "no sample"));
      if (column == 0 && row % ((rows - 1) / 16 + 1) == 0) {
        shapes += Label(kChartMargin - 6, y + height / 2 + 4, "end",
                        absl::StrCat("rank ", map.ranks[row * per_row]));
      }
    }
  }
  return Figure("heat-map", "Busy time of each rank in each step",
                kBars + height * static_cast<double>(rows) + 24, shapes) +
         "<p>The bars are step times. Red is time that a rank did not spend waiting for others, "
         "from none (white) to " +
         FormatSeconds(top_s) + " (full red). Grey means that there is no sample.</p>\n";
}

std::string TimelineChart(const StepTimeline& timeline) {
  constexpr double kRow = 18;
  constexpr double kWidth = kChartWidth - kChartMargin - 8;
  constexpr std::pair<const char*, const char*> kUses[] = {
      {"free", "#b8bec6"}, {"computing", "#3b75af"}, {"exposed communication", "#ef9b3b"}};
  if (timeline.rows.empty()) return "";
  const double longest_ms =
      std::max(std::ranges::max(timeline.rows, {}, &StepTimeline::Row::ms).ms, 1e-6);
  std::string shapes;
  double y = 0;
  for (const auto& [rank, ms, strip] : timeline.rows) {
    shapes += Label(kChartMargin - 6, y + 12, "end", absl::StrCat("rank ", rank));
    const double slice = kWidth * ms / longest_ms / static_cast<double>(strip.size());
    for (const auto* run = strip.begin(); run != strip.end();) {
      const auto* end = std::find_if(run, strip.end(), [&](Use use) { return use != *run; });
      const auto& [name, colour] = kUses[static_cast<size_t>(*run)];
      shapes += Box(kChartMargin + kWidth - slice * static_cast<double>(strip.end() - run), y,
                    slice * static_cast<double>(end - run), kRow - 2, colour,
                    absl::StrCat("rank ", rank, ": ", name));
      run = end;
    }
    y += kRow;
  }
  shapes += Label(kChartMargin, y + 14, "start", "0") +
            Label(kChartMargin + kWidth, y + 14, "end", absl::StrFormat("%.4g ms", longest_ms));
  return absl::StrCat(
      Figure("worst-step", "The worst step on each rank", y + 20, shapes), "<p>",
      timeline.step == kNoStep ? "The complete capture" : absl::StrCat("Step ", timeline.step),
      ", in the colours of the first chart. The rows are aligned at their ends.",
      timeline.rows.size() < timeline.rank_count
          ? absl::StrCat(" The rows show the slowest of the ", timeline.rank_count,
                         " ranks, and a sample of the rest.")
          : "",
      "</p>\n");
}

}  // namespace npud::analysis
