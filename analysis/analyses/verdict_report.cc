#include "analysis/analyses/verdict_report.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "analysis/why/causes.h"
#include "common/api/wording.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

constexpr size_t kMaxHeadlines = 3;
constexpr size_t kMaxHeatColumns = 160;
constexpr size_t kMaxTimelineRows = 24;

std::string EngineText(const std::vector<RankSteps>& ranks, int64_t number) {
  const auto rank = std::ranges::find(ranks, number, &RankSteps::rank);
  return rank->engine.empty() ? ""
                              : absl::StrCat("\nThis is rank ", rank->rank_in_engine,
                                             " of the engine ", rank->engine, ".");
}

void DescribeSlowSteps(const Verdict& verdict, Report& report) {
  Json& list = report.json["slow_steps"] = Json::array();
  Table table{"Slow steps",
              {"Step", "Waited for rank", "Lost (ms)", "Where the extra time was spent"}};
  for (const SlowStep& each : verdict.slow_steps) {
    list.push_back({{"step", StepJson(each.step)},
                    {"rank", each.rank},
                    {"lost_us", each.lost_us},
                    {"cause", why::NameOf(each.cause)}});
    table.rows.push_back({StepJson(each.step), each.rank, each.lost_us / 1000, each.phrase});
  }
  report.tables.push_back(std::move(table));
  Json& findings = report.json["findings"] = Json::array();
  const auto add = [&](why::Cause cause, const std::vector<int64_t>& ranks, double share,
                       const std::string& text) {
    findings.push_back(
        {{"cause", why::NameOf(cause)}, {"ranks", ranks}, {"share", share}, {"text", text}});
    if (findings.size() > kMaxHeadlines) return;
    report.headlines.push_back(text + "\n" + RemedyForLateRank(cause));
  };
  for (const Stragglers& each : verdict.stragglers) {
    add(each.cause, each.ranks, each.share,
        absl::StrFormat("Waiting for a late rank cost %.1f ms (%.0f%% of the time): %s.",
                        each.lost_us / 1000, 100 * each.share, each.evidence));
  }
  if (const auto& heavy = verdict.heavy_stage) {
    add(why::Cause::kPipelineStage, heavy->ranks, heavy->share,
        absl::StrFormat(
            "The pipeline stage of %s has the most work, and costs %.1f ms per step (%.0f%%): %s.",
            RanksText(heavy->ranks), heavy->lost_us / 1000, 100 * heavy->share, heavy->evidence));
  }
}

// For a verdict without a slow rank. It is an all-clear only if nothing speaks against one.
std::string DescribeNoSlowRank(const Verdict& verdict, size_t rank_count,
                               const std::string& clock) {
  if (verdict.compared == 0) {
    return absl::StrCat("No two ranks of the same pipeline stage have the same steps", clock,
                        ", so the ranks cannot be compared.");
  }
  if (verdict.communicating == 0) {
    return "The traces have no communication that npuctl recognises, so they do not show which "
           "ranks wait for others. If the job has its own communication kernels, name them with "
           "--communication-names.";
  }
  if (verdict.compared < rank_count) {
    return absl::StrCat("Only ", verdict.compared, " of the ", rank_count,
                        " ranks could be compared, and none of them is slow in most steps.");
  }
  if (!verdict.stragglers.empty() || verdict.heavy_stage) return "";
  if (!verdict.early_ranks.empty())
    return "Most ranks are " + DescribeSlowMajority(verdict) + ".\n" + kSlowMajorityRemedy;
  if (verdict.late_end) return "";
  if (!verdict.missing_ranks.empty()) {
    return absl::StrCat(
        "These ", rank_count, " ranks have similar times, but they may all be waiting for ",
        TruncateList(RanksText(verdict.missing_ranks)), ", for which this analysis has no trace.");
  }
  return absl::StrCat("No rank is slow among the ", verdict.compared, " that were compared.");
}

// The step that lost the most, or else the longest.
int32_t WorstStep(const Verdict& verdict, const RankSteps& any) {
  if (verdict.slow_steps.empty()) return std::ranges::max(any.steps, {}, &StepTimes::total).step;
  return std::ranges::max(verdict.slow_steps, {}, &SlowStep::lost_us).step;
}

StepTimeline DrawTimeline(int32_t step, const std::vector<RankSteps>& ranks) {
  std::vector<std::pair<double, StepTimeline::Row>> rows;  // With the rank's own time.
  for (const RankSteps& rank : ranks) {
    const auto details = rank.details.find(step);
    const auto times = std::ranges::find(rank.steps, step, &StepTimes::step);
    if (details == rank.details.end() || times == rank.steps.end()) continue;
    rows.emplace_back(times->total() - times->exposed,
                      StepTimeline::Row{rank.rank, times->total() / 1000, details->second.strip});
  }
  std::ranges::stable_sort(rows, std::greater(), [](const auto& each) { return each.first; });
  StepTimeline timeline{.step = step, .rank_count = rows.size()};
  // The latest ranks, and an even sample of the rest.
  constexpr size_t kHalf = kMaxTimelineRows / 2;
  const size_t stride = rows.size() <= kMaxTimelineRows ? 1 : (rows.size() - kHalf - 1) / kHalf + 1;
  for (size_t i = 0; i < rows.size(); i += i < kHalf ? 1 : stride)
    timeline.rows.push_back(rows[i].second);
  std::ranges::sort(timeline.rows, {}, &StepTimeline::Row::rank);
  return timeline;
}

why::HeatMap DrawHeatMap(const std::vector<RankSteps>& ranks) {
  std::map<int32_t, size_t> column_of;
  for (const RankSteps& rank : ranks) {
    for (const StepTimes& times : rank.steps) column_of[times.step];
  }
  column_of.erase(kNoStep);
  why::HeatMap map;
  if (column_of.empty()) return map;
  const size_t width = (column_of.size() - 1) / kMaxHeatColumns + 1;
  size_t index = 0;
  for (auto& [step, column] : column_of) {
    column = index++ / width;
    if (column == map.columns.size()) map.columns.push_back({step, step});
    map.columns.back().end = int64_t{step} + 1;
  }
  map.step_seconds.resize(map.columns.size());
  for (const RankSteps& rank : ranks) {
    map.ranks.push_back(rank.rank);
    auto& row = map.busy_seconds.emplace_back(map.columns.size());
    for (const StepTimes& times : rank.steps) {
      if (times.step == kNoStep) continue;
      const size_t column = column_of[times.step];
      const double step_s = (times.total() + times.preparing) / 1e6;
      map.step_seconds[column] = std::max(map.step_seconds[column], step_s);
      row[column] = std::max(row[column].value_or(0), step_s - times.exposed / 1e6);
    }
  }
  return map;
}

}  // namespace

const char* RemedyForLateRank(why::Cause cause) {
  if (cause == why::Cause::kUnknown)
    return "To see what the host is doing, capture again with --with-stack.";
  if (cause != why::Cause::kCompute) return why::RemedyFor(cause);
  return "Check for larger inputs, extra work or a slower device. To see which operators differ, "
         "run 'npuctl analyze compare' with the trace of another rank.";
}

std::string DescribeSlowMajority(const Verdict& verdict) {
  std::vector<int64_t> early;
  for (const SlowRank& rank : verdict.early_ranks) early.push_back(rank.rank);
  const SlowRank most = std::ranges::max(verdict.early_ranks, {}, &SlowRank::us);
  return absl::StrFormat("slower than %s by up to %.1f ms per step (%.0f%%)", RanksText(early),
                         most.us / 1000, 100 * most.share);
}

void DescribeBlindSpots(const Verdict& verdict, Report& report) {
  if (const auto& late = verdict.late_end) {
    report.headlines.push_back(absl::StrFormat(
        "Rank %d takes %.1f ms longer than the other ranks in step %d. That is the last captured "
        "step, so the traces do not show whether the other ranks then wait for it.",
        late->rank, late->lost_us / 1000, late->step));
  }
  if (!verdict.missing_ranks.empty()) {
    report.notes.push_back(
        "the job also has " + TruncateList(RanksText(verdict.missing_ranks)) +
        "; time spent waiting for a rank without a trace counts as communication");
  }
}

void DescribeVerdict(const Verdict& verdict, const std::vector<RankSteps>& ranks, Report& report) {
  const size_t rank_count = ranks.size();
  const char* clock =
      std::ranges::any_of(ranks, &RankSteps::has_clock_jump) ? " and no clock jump" : "";
  for (const std::string& node : verdict.nodes)
    report.headlines.push_back("Node " + Printable(node) + " is slow: all of its ranks are slow.");
  RankSet slow;
  Json& evidence = report.json["evidence"] = Json::array();
  for (const SlowRank& rank : verdict.ranks) {
    slow.insert(rank.rank);
    evidence.push_back({{"rank", rank.rank},
                        {"slower_by_us", rank.us},
                        {"share_of_step", rank.share},
                        {"text", rank.evidence}});
    if (slow.size() > kMaxHeadlines) continue;
    report.headlines.push_back(absl::StrFormat(
        "Rank %d is slow by %.1f ms per step (%.0f%%): %s.%s", rank.rank, rank.us / 1000,
        rank.share * 100, rank.evidence, EngineText(ranks, rank.rank)));
  }
  if (slow.size() > kMaxHeadlines)
    report.headlines.push_back("In total, " + RanksText({slow.begin(), slow.end()}) + " are slow.");
  DescribeSlowSteps(verdict, report);
  DescribeBlindSpots(verdict, report);
  if (const std::string text = DescribeNoSlowRank(verdict, rank_count, clock);
      slow.empty() && !text.empty())
    report.headlines.push_back(text);
  if (verdict.compared > 0 && verdict.compared < rank_count) {
    report.notes.push_back(absl::StrCat(rank_count - verdict.compared,
                                        " of the ranks were not compared, because a comparison "
                                        "needs two ranks of one pipeline stage with the same steps",
                                        clock));
  }
  Json& links = report.json["slow_links"] = Json::array();
  for (const Link& link : verdict.links) {
    links.push_back({{"from", link.from},
                     {"to", link.to},
                     {"transport", link.transport},
                     {"bandwidth_gb_s", link.bandwidth()},
                     {"usual_gb_s", link.usual_bandwidth},
                     {"lost_us", LostMs(link) * 1000}});
    if (links.size() <= kMaxHeadlines)
      report.headlines.push_back("A link is slow: " + DescribeLink(link) + ".");
  }
  if (links.size() > kMaxHeadlines)
    report.headlines.push_back(absl::StrCat("In total, ", links.size(), " links are slow."));
  if (links.empty() && !report.links.empty())
    report.headlines.push_back(
        absl::StrCat("No link is slow among the ", report.links.size(), " that were checked."));
  for (RankBar& bar : report.bars) bar.is_slow = slow.contains(bar.rank);
  report.json.update({{"slow_ranks", slow},
                      {"slow_nodes", verdict.nodes},
                      {"rank_count", rank_count},
                      {"missing_ranks", verdict.missing_ranks},
                      {"compared_ranks", verdict.compared}});
}

void DrawSteps(const Verdict& verdict, const std::vector<RankSteps>& ranks, Report& report) {
  const auto timed =
      std::ranges::find_if(ranks, [](const RankSteps& rank) { return !rank.steps.empty(); });
  if (timed == ranks.end()) return;
  report.heat_map = DrawHeatMap(ranks);
  report.timeline = DrawTimeline(WorstStep(verdict, *timed), ranks);
}

}  // namespace npud::analysis
