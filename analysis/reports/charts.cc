#include "analysis/reports/charts.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include "analysis/reports/svg.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

constexpr size_t kMaxAxisLabels = 16;
constexpr size_t kMaxHeatCells = 64;

// From red at half of the usual bandwidth or less, to pale blue at all of it.
std::string HeatColour(double share) {
  const double heat = std::clamp(2 * (1 - share), 0.0, 1.0);
  return absl::StrFormat("rgb(%.0f,%.0f,%.0f)", 158 + 46 * heat, 202 - 162 * heat,
                         225 - 185 * heat);
}

}  // namespace

std::string EscapeHtml(const std::string& text) {
  return absl::StrReplaceAll(Printable(text),
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

std::string StepChart(const std::vector<RankBar>& all_bars) {
  constexpr ptrdiff_t kMaxBars = 128;
  constexpr double kTop = 44;
  constexpr double kHeight = 240;
  constexpr std::tuple<const char*, const char*, double RankBar::*> kParts[] = {
      {"Computing", "#3b75af", &RankBar::computing},
      {"Free", "#b8bec6", &RankBar::free},
      {"Exposed communication", "#ef9b3b", &RankBar::exposed}};
  const ptrdiff_t per_bar = (std::ssize(all_bars) - 1) / kMaxBars + 1;
  std::vector<RankBar> bars;
  for (auto first = all_bars.begin(); first != all_bars.end();) {
    const auto end = std::ranges::next(first, per_bar, all_bars.end());
    bars.push_back(*std::ranges::max_element(
        std::exchange(first, end), end, {},
        [](const RankBar& bar) { return std::pair(bar.is_slow, bar.computing + bar.free); }));
  }
  double longest = 1e-9;
  for (const RankBar& bar : bars)
    longest = std::max(longest, bar.computing + bar.exposed + bar.free);
  const double slot =
      std::min(96.0, (kChartWidth - kChartMargin - 16) / static_cast<double>(bars.size()));
  const double width = slot > 4 ? slot * 0.8 : slot;
  std::string shapes;
  double legend_x = kChartMargin;
  for (const auto& [name, colour, field] : kParts) {
    shapes += Box(legend_x, 4, 12, 12, colour, name) + Label(legend_x + 18, 15, "start", name);
    legend_x += 120;
  }
  for (const double share : {0.0, 0.5, 1.0}) {
    shapes += Label(kChartMargin - 6, kTop + kHeight * (1 - share) + 4, "end",
                    absl::StrFormat("%.4g ms", longest * share));
  }
  for (size_t i = 0; i < bars.size(); ++i) {
    const RankBar& bar = bars[i];
    const double x = kChartMargin + slot * static_cast<double>(i);
    double y = kTop + kHeight;
    for (const auto& [name, colour, field] : kParts) {
      const double height = bar.*field / longest * kHeight;
      y -= height;
      shapes += Box(x, y, width, height, colour,
                    absl::StrFormat("Rank %d, %s: %.3f ms", bar.rank, name, bar.*field));
    }
    if (bar.is_slow)
      shapes += absl::StrFormat(
          R"(<path class="slow" d="M%.1f %.1f l-5 -10 h10 z"><title>Rank %d is slow</title></path>)",
          x + width / 2, y - 3, bar.rank);
    if (i % ((bars.size() - 1) / kMaxAxisLabels + 1) == 0)
      shapes += Label(x + width / 2, kTop + kHeight + 16, "middle",
                      absl::StrCat(all_bars[i * per_bar].rank));
  }
  shapes += Label(kChartMargin - 16, kTop + kHeight + 20, "end", "Rank");
  return Figure("steps", "Mean step time of each rank", kTop + kHeight + 28, shapes) +
         (per_bar > 1 ? absl::StrCat("<p>Each bar shows the busiest of ", per_bar, " ranks.</p>\n")
                      : "");
}

std::string LinkChart(const std::vector<Link>& links) {
  constexpr double kTop = 44;
  std::map<int64_t, size_t> place;
  for (const Link& link : links) place[link.from] = place[link.to] = 0;
  std::vector<int64_t> ranks;
  for (auto& [rank, index] : place) {
    index = ranks.size();
    ranks.push_back(rank);
  }
  const size_t per_cell = (ranks.size() - 1) / kMaxHeatCells + 1;
  const size_t cells = (ranks.size() - 1) / per_cell + 1;
  const double side = std::min(64.0, 512 / static_cast<double>(cells));
  const auto at = [&](size_t cell) { return side * static_cast<double>(cell); };
  std::map<std::pair<size_t, size_t>, const Link*> slowest;
  for (const Link& link : links) {
    const Link*& cell = slowest[{place[link.from] / per_cell, place[link.to] / per_cell}];
    if (cell == nullptr || link.share_of_usual() < cell->share_of_usual()) cell = &link;
  }
  std::string shapes = Box(kChartMargin, kTop, at(cells), at(cells), "#f1f3f5", "No traffic");
  for (const auto& [cell, link] : slowest) {
    shapes +=
        Box(kChartMargin + at(cell.second), kTop + at(cell.first), side - 0.5, side - 0.5,
            HeatColour(link->share_of_usual()),
            absl::StrFormat("%d to %d, %s: %.2f GB/s; similar links: %.2f GB/s", link->from,
                            link->to, link->transport, link->bandwidth(), link->usual_bandwidth));
  }
  for (size_t cell = 0; cell < cells; cell += (cells - 1) / kMaxAxisLabels + 1) {
    const std::string rank = absl::StrCat(ranks[cell * per_cell]);
    shapes += Label(kChartMargin + at(cell) + side / 2, kTop - 6, "middle", rank) +
              Label(kChartMargin - 6, kTop + at(cell) + side / 2 + 4, "end", rank);
  }
  shapes += Label(
      kChartMargin, 16, "start",
      "Rows are sending ranks and columns are receiving ranks. Each cell shows its slowest link.");
  double y = kTop;
  for (const double level : {1.0, 0.75, 0.5}) {
    const double x = kChartMargin + at(cells) + 32;
    shapes += Box(x, y, 14, 14, HeatColour(level), "") +
              Label(x + 20, y + 12, "start",
                    absl::StrFormat("%.0f%% of the usual bandwidth", level * 100));
    y += 20;
  }
  return Figure("links", "Links", kTop + at(cells) + 8, shapes);
}

std::string DifferenceChart(const std::vector<std::pair<std::string, double>>& differences_ms) {
  constexpr double kZero = 690;
  constexpr double kReach = 170;
  constexpr size_t kMaxNameBytes = 64;
  double largest = 1e-9;
  for (const auto& [name, ms] : differences_ms) largest = std::max(largest, std::abs(ms));
  std::string shapes;
  double y = 4;
  for (const auto& [name, ms] : differences_ms) {
    const double length = std::abs(ms) / largest * kReach;
    shapes += Label(kZero - kReach - 8, y + 13, "end",
                    name.size() > kMaxNameBytes ? name.substr(0, kMaxNameBytes) + "..." : name);
    shapes +=
        Box(ms < 0 ? kZero - length : kZero, y, length, 17, ms < 0 ? "#3b75af" : "#cc2828", name);
    shapes +=
        Label(kZero + (ms < 0 ? 0 : length) + 6, y + 13, "start", absl::StrFormat("%+.3f ms", ms));
    y += 22;
  }
  return Figure("differences", "The largest differences", y, shapes);
}

}  // namespace npud::analysis
