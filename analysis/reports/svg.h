// The shapes that charts are made of. Each escapes the text that it is given.
#pragma once

#include <absl/strings/str_format.h>

#include "analysis/reports/charts.h"

namespace npud::analysis {

inline constexpr double kChartWidth = 960;
inline constexpr double kChartMargin = 64;

inline std::string Box(double x, double y, double width, double height, const std::string& fill,
                       const std::string& tip) {
  return absl::StrFormat(
      R"(<rect x="%.2f" y="%.2f" width="%.2f" height="%.2f" fill="%s"><title>%s</title></rect>)", x,
      y, std::max(width, 0.0), std::max(height, 0.0), fill, EscapeHtml(tip));
}

inline std::string Label(double x, double y, const char* anchor, const std::string& text) {
  return absl::StrFormat(R"(<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>)", x, y, anchor,
                         EscapeHtml(text));
}

inline std::string Figure(const char* id, const char* title, double height,
                          const std::string& shapes) {
  return absl::StrFormat(
      R"(<h2>%s</h2><svg id="%s" role="img" aria-label="%s" viewBox="0 0 %.0f %.0f">%s</svg>)",
      title, id, title, kChartWidth, height, shapes);
}

}  // namespace npud::analysis
