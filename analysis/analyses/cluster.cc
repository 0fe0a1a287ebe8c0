#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "analysis/analyses/cluster_files.h"
#include "analysis/analyses/verdict.h"
#include "analysis/readers/sources.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

constexpr size_t kMaxHeadlines = 3;
constexpr size_t kClusterRows = 16;

void DescribeVerdict(const Verdict& verdict, const std::vector<RankSteps>& ranks, Report& report) {
  const size_t rank_count = ranks.size();
  const char* clock = std::ranges::any_of(ranks, &RankSteps::has_clock_jump)
                          ? ", with no jump of either clock"
                          : "";
  for (const std::string& node : verdict.nodes)
    report.headlines.push_back("Node " + Printable(node) + " is slow: all of its ranks are.");
  RankSet slow;
  Json& evidence = report.json["evidence"] = Json::array();
  for (const SlowRank& rank : verdict.ranks) {
    slow.insert(rank.rank);
    evidence.push_back({{"rank", rank.rank},
                        {"slower_by_us", rank.us},
                        {"share_of_step", rank.share},
                        {"text", rank.evidence}});
    if (slow.size() > kMaxHeadlines) continue;
    report.headlines.push_back(absl::StrFormat("Rank %d is slow, by %.1f ms a step (%.0f%%): %s.",
                                               rank.rank, rank.us / 1000, rank.share * 100,
                                               rank.evidence));
  }
  if (slow.size() > kMaxHeadlines)
    report.headlines.push_back("In all, " + RanksText({slow.begin(), slow.end()}) + " are slow.");
  if (slow.empty()) {
    report.headlines.push_back(
        verdict.compared == 0
            ? absl::StrCat("No rank has a peer with the same steps in its pipeline stage", clock,
                           ", so none can be judged.")
            : absl::StrCat("No rank is slow, of the ", verdict.compared, " that were compared."));
  }
  if (verdict.compared > 0 && verdict.compared < rank_count) {
    report.notes.push_back(
        absl::StrCat(rank_count - verdict.compared,
                     " of the ranks have no peer with the same steps in their stage", clock,
                     ", and were not judged"));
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
    report.headlines.push_back(absl::StrCat("In all, ", links.size(), " links are slow."));
  if (links.empty() && !report.links.empty())
    report.headlines.push_back(absl::StrCat("No link is slow, of ", report.links.size(), "."));
  for (RankBar& bar : report.bars) bar.is_slow = slow.contains(bar.rank);
  report.json.update({{"slow_ranks", slow},
                      {"slow_nodes", verdict.nodes},
                      {"rank_count", rank_count},
                      {"compared_ranks", verdict.compared}});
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

Report AnalyzeCluster(const std::string& path, const std::string& output, ClusterFiles wanted,
                      const std::string& role) {
  const std::vector<Source> sources = FindSourcesOfRole(path, role);
  std::vector<RankSteps> ranks(sources.size());
  ForEachProfile(sources, Depth::kSteps,
                 [&](size_t index, Profile& profile) { ranks[index] = TakeSteps(profile); });
  Report report{.title = "Cluster analysis"};
  KeepOnePerRank(ranks, report);
  const Communication joined = JoinCommunication(ranks);
  report.links = joined.links;
  DescribeSteps(ranks, kClusterRows, report);
  DescribeVerdict(Judge(ranks, joined), ranks, report);
  report.tables.push_back(LinkTable(joined.links));
  if (joined.links.empty()) {
    report.notes.emplace_back(
        "links were not judged: that needs communication_matrix.json, which Ascend writes from "
        "--profiler-level Level1");
  }
  const std::string folder = output + "/cluster_analysis_output";
  WriteClusterFiles(ranks, joined, folder, wanted, report);
  WriteHtml(folder + "/report.html", report);
  return report;
}

}  // namespace npud::analysis
