#include "client/views/why_output.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <cmath>

namespace npud {
namespace {

constexpr size_t kMaxListedSteps = 10'000;
constexpr size_t kMaxPrintedFrames = 4;
constexpr size_t kMaxPrintedFindings = 5;
constexpr size_t kParagraphWidth = 100;

double ToMilliseconds(double seconds) { return std::round(seconds * 1000) / 1000; }

Json FindingAsJson(const why::Finding& finding) {
  std::vector<int64_t> steps;
  for (auto range = finding.steps.rbegin(); range != finding.steps.rend(); ++range) {
    for (int64_t step = range->end; step > range->first && steps.size() < kMaxListedSteps;)
      steps.push_back(--step);
  }
  std::ranges::reverse(steps);
  return {{"cause", NameOf(finding.cause)},
          {"ranks", finding.ranks},
          {"similar_ranks", finding.similar_ranks},
          {"role", TextOrNull(finding.role)},
          {"group", TextOrNull(finding.group)},
          {"steps", steps},
          {"step_count", CountSteps(finding.steps)},
          {"first_step", finding.steps.front().first},
          {"began_s_ago", ToMilliseconds(finding.began_s_ago)},
          {"lost_s", ToMilliseconds(finding.lost_s)},
          {"where", finding.where},
          {"summary", finding.summary},
          {"evidence", finding.evidence},
          {"remedy", finding.remedy}};
}

// Later lines are indented as far as `label` reaches.
void AddParagraph(const std::string& label, const std::string& text, Row& lines) {
  lines.push_back(label);
  bool is_empty = true;
  for (const auto word : absl::StrSplit(text, ' ', absl::SkipEmpty())) {
    if (!is_empty && lines.back().size() + word.size() >= kParagraphWidth) {
      lines.emplace_back(label.size(), ' ');
      is_empty = true;
    }
    absl::StrAppend(&lines.back(), std::exchange(is_empty, false) ? "" : " ", word);
  }
}

}  // namespace

Json AnswerAsJson(const why::Answer& answer) {
  Json findings = Json::array();
  for (const why::Finding& finding : answer.findings) findings.push_back(FindingAsJson(finding));
  Json roles = Json::array();
  for (const why::Answer& part : answer.parts) {
    roles.push_back({{"role", TextOrNull(part.role)},
                     {"group", TextOrNull(part.group)},
                     {"state", NameOf(part.state)},
                     {"headline", part.headline},
                     {"ranks", part.ranks},
                     {"missing_ranks", part.missing_ranks}});
  }
  return {{"job", answer.job},
          {"roles", roles},
          {"state", NameOf(answer.state)},
          {"headline", answer.headline},
          {"findings", findings},
          {"notes", answer.notes},
          {"ranks", answer.ranks},
          {"missing_ranks", answer.missing_ranks}};
}

Row AnswerLines(const std::vector<why::Answer>& answers) {
  Row lines;
  for (const why::Answer& answer : answers) {
    if (!lines.empty()) lines.emplace_back();
    lines.push_back(absl::StrCat("Job ", answer.job,
                                 answer.state == why::JobState::kEnded ? " has " : " is ",
                                 NameOf(answer.state), "."));
    for (const std::string& line : SplitList(answer.headline, '\n')) AddParagraph("", line, lines);
    const size_t shown = std::min(answer.findings.size(), kMaxPrintedFindings);
    for (size_t i = 0; i < shown; ++i) {
      const why::Finding& finding = answer.findings[i];
      lines.emplace_back();
      AddParagraph(absl::StrCat(i + 1, ". "), finding.summary, lines);
      for (size_t frame = 0; frame < std::min(finding.where.size(), kMaxPrintedFrames); ++frame) {
        lines.push_back((frame == 0 ? "   Where:    " : "             ") + finding.where[frame]);
      }
      AddParagraph("   Evidence: ", finding.evidence, lines);
      AddParagraph("   Remedy:   ", finding.remedy, lines);
    }
    if (shown > 0 && (shown < answer.findings.size() || !answer.notes.empty()))
      lines.emplace_back();
    if (shown < answer.findings.size())
      lines.push_back(absl::StrCat("--json lists ", answer.findings.size() - shown, " more."));
    for (const std::string& note : answer.notes) AddParagraph("Note: ", note, lines);
  }
  return lines;
}

}  // namespace npud
