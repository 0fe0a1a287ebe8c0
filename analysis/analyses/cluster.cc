#include <absl/strings/str_cat.h>

#include "analysis/analyses/cluster_files.h"
#include "analysis/analyses/verdict_report.h"
#include "analysis/readers/sources.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

constexpr size_t kClusterRows = 16;

void KeepRanks(const std::vector<int64_t>& wanted, std::vector<RankSteps>& ranks) {
  if (wanted.empty()) return;
  RankSet known;
  for (const RankSteps& rank : ranks) known.insert(rank.rank);
  const RankSet kept(wanted.begin(), wanted.end());
  for (const int64_t rank : kept) {
    if (known.contains(rank)) continue;
    throw Error(absl::StrCat("--rank-list: rank ", rank, " has no trace; there are traces for ",
                             RanksText({known.begin(), known.end()})));
  }
  std::erase_if(ranks, [&](const RankSteps& rank) { return !kept.contains(rank.rank); });
}

void KeepStep(int32_t step, std::vector<RankSteps>& ranks) {
  std::set<int64_t> known;
  for (RankSteps& rank : ranks) {
    for (const StepTimes& times : rank.steps) known.insert(times.step);
    std::erase_if(rank.steps, [&](const StepTimes& times) { return times.step != step; });
    KeepReportedStep(step, rank);
  }
  known.erase(kNoStep);
  if (known.contains(step)) return;
  throw Error(
      absl::StrCat("--step-id: no rank has step ", step, "; the traces have ",
                   known.empty() ? "no step marks" : FormatRanges({known.begin(), known.end()})));
}

Table LinkTable(std::vector<Link> links) {
  std::ranges::stable_sort(links, {}, &Link::share_of_usual);
  Table table{"Links, the slowest first",
              {"From", "To", "Transport", "Size (MB)", "Time (ms)", "GB/s", "Usual GB/s"}};
  for (const Link& link : links)
    table.rows.push_back({link.from, link.to, link.transport, link.megabytes, link.ms,
                          link.bandwidth(), link.usual_bandwidth});
  return table;
}

}  // namespace

Report AnalyzeCluster(const Query& query, const ClusterOptions& options,
                      const std::string& output) {
  Report report{.title = "Cluster analysis"};
  const std::vector<Source> sources = FindPeers(query, report.notes);
  std::vector<RankSteps> ranks(sources.size());
  ForEachProfile(sources, Depth::kSteps,
                 [&](size_t index, Profile& profile) { ranks[index] = TakeSteps(profile); });
  KeepOnePerRank(ranks, report);
  KeepRanks(options.ranks, ranks);
  if (options.step) KeepStep(*options.step, ranks);
  const Communication joined = JoinCommunication(ranks);
  report.links = joined.links;
  DescribeSteps(ranks, kClusterRows, report);
  const Verdict verdict = Judge(ranks, joined);
  DescribeVerdict(verdict, ranks, report);
  DrawSteps(verdict, ranks, report);
  report.tables.push_back(LinkTable(joined.links));
  if (joined.links.empty() && ranks[0].platform == Platform::kNpu) {
    report.notes.emplace_back(
        "links were not checked, because there is no communication_matrix.json; to get that file, "
        "capture with --profiler-level Level1 or Level2");
  }
  const std::string folder = output + "/cluster_analysis_output";
  WriteClusterFiles(ranks, joined, folder, options.files, report);
  WriteHtml(folder + "/report.html", report);
  return report;
}

}  // namespace npud::analysis
