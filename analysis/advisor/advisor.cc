#include <absl/strings/str_format.h>

#include <mutex>

#include "analysis/advisor/checks.h"
#include "analysis/analyses/verdict.h"
#include "analysis/analyze.h"
#include "analysis/readers/sources.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

// One check's advice, from the rank that has the most at stake.
struct RankedAdvice {
  Check check{};
  Advice advice;
  double share = 0;  // Of that rank's time.
  std::vector<int64_t> ranks;
};
using AdviceById = std::map<std::string, RankedAdvice>;

void Record(AdviceById& all, const Check& check, const Advice& advice, const RankSteps& rank) {
  RankedAdvice& entry = all[check.id];
  if (entry.ranks.empty() || advice.stake_us > entry.advice.stake_us) {
    entry = {check, advice, std::min(1.0, advice.stake_us / std::max(rank.total_us(), 1.0)),
             entry.ranks};
  }
  entry.ranks.push_back(rank.rank);
}

void CheckAcrossRanks(const std::vector<RankSteps>& ranks, AdviceById& all, Report& report) {
  constexpr Check kSlowRank{
      "slow_rank", "", "A slow rank",
      "Compare it with a peer: npuctl analyze compare. If it computes longer, check its card and "
      "its share of the data; if it is free longer, its host."};
  constexpr Check kSlowLink{"slow_link", "", "A slow link",
                            "Check that link's cable, port and switch, and what else uses it."};
  constexpr Check kRetransmission{
      "rdma_retransmission", "", "RDMA packets were probably sent again",
      "Check the switches for dropped packets and congestion, and their PFC settings."};
  constexpr double kRetransmissionMs = 4000;
  std::map<int64_t, const RankSteps*> by_number;
  for (const RankSteps& rank : ranks) by_number[rank.rank] = &rank;
  const Communication joined = JoinCommunication(ranks);
  const Verdict verdict = Judge(ranks, joined);
  report.links = joined.links;
  for (const SlowRank& slow : verdict.ranks) {
    const RankSteps& rank = *by_number[slow.rank];
    Record(all, kSlowRank,
           {slow.us * static_cast<double>(rank.steps.size()),
            absl::StrFormat("rank %d: %s", slow.rank, slow.evidence)},
           rank);
    for (RankBar& bar : report.bars) bar.is_slow |= bar.rank == slow.rank;
  }
  for (const Link& link : verdict.links) {
    Record(all, kSlowLink, {LostMs(link) * 1000, DescribeLink(link)},
           by_number.contains(link.from) ? *by_number[link.from] : ranks[0]);
  }
  std::map<std::pair<std::string, std::string>, double> quickest_ms;
  for (const bool is_first_pass : {true, false}) {
    for (const RankSteps& rank : ranks) {
      ForEachOperation(
          rank.communication, [&](auto& step, auto&, auto& operation, const Json& record) {
            const double elapsed =
                NumberIn(Member(record, "Communication Time Info"), "Elapse Time(ms)");
            double& quickest = quickest_ms.try_emplace({step, operation}, elapsed).first->second;
            quickest = std::min(quickest, elapsed);
            const double transit = TrafficOf(record, "RDMA").ms;
            if (is_first_pass || quickest < kRetransmissionMs || transit <= kRetransmissionMs)
              return;
            Record(all, kRetransmission,
                   {transit * 1000,
                    absl::StrFormat("%s takes over 4 s on every rank, with %.1f s of RDMA transit",
                                    operation, transit / 1000)},
                   rank);
          });
    }
  }
}

void DescribeAdvice(const AdviceById& all, Report& report) {
  std::vector<RankedAdvice> ranked;
  for (const auto& [id, entry] : all) ranked.push_back(entry);
  std::ranges::stable_sort(ranked, {}, [](const auto& each) { return -each.advice.stake_us; });
  Table table{"Advice",
              {"Priority", "Finding", "At stake (ms)", "Share (%)", "Ranks", "Evidence", "Remedy"}};
  Json& list = report.json["findings"] = Json::array();
  for (auto& [check, advice, share, ranks] : ranked) {
    const char* priority = share >= 0.05 ? "high" : share >= 0.03 ? "medium" : "low";
    const RankSet unique(ranks.begin(), ranks.end());
    table.rows.push_back({priority, check.title, advice.stake_us / 1000, share * 100,
                          FormatRanges(ranks), advice.evidence, check.remedy});
    list.push_back({{"check", check.id},
                    {"title", check.title},
                    {"priority", priority},
                    {"stake_us", advice.stake_us},
                    {"share", share},
                    {"ranks", unique},
                    {"evidence", advice.evidence},
                    {"remedy", check.remedy}});
    const std::string stake =
        advice.stake_us > 0
            ? absl::StrFormat("up to %.1f ms (%.1f%%)", advice.stake_us / 1000, share * 100)
            : "an unknown time";
    report.headlines.push_back(absl::StrFormat(
        "%d. %s [%s]: %s at stake, on %s.\nEvidence: %s.\nRemedy: %s", list.size(), check.title,
        priority, stake, RanksText(ranks), Printable(advice.evidence), check.remedy));
  }
  if (ranked.empty()) report.headlines.emplace_back("No check found anything to mend.");
  report.tables.insert(report.tables.begin(), std::move(table));
}

}  // namespace

Report Advise(const std::string& path, const std::string& topic, const std::string& output,
              const std::string& role) {
  std::vector<Check> checks = HostChecks();
  for (const Check& check : DeviceChecks()) checks.push_back(check);
  std::erase_if(checks, [&](const Check& check) { return topic != "all" && topic != check.topic; });
  const std::vector<Source> sources = FindSourcesOfRole(path, role);
  std::vector<RankSteps> ranks(sources.size());
  std::mutex mutex;
  std::multimap<std::string, std::pair<const Check*, Advice>> advice_of_path;
  ForEachProfile(sources, Depth::kEverything, [&](size_t index, Profile& profile) {
    RankSteps& rank = ranks[index] = TakeSteps(profile);
    if (rank.platform == Platform::kNpu && rank.communication.empty()) {
      rank.notes.emplace_back(
          "there is no communication.json, so messages and links were not checked; several ranks "
          "at Level1 would add it");
    }
    if (rank.platform != Platform::kNpu)
      rank.notes.emplace_back(
          "it is not from an NPU, so the checks that are about Ascend found nothing to look at");
    for (const Check& check : checks) {
      const auto advice = check.run({profile, rank});
      const std::lock_guard lock(mutex);
      if (advice) advice_of_path.emplace(rank.path, std::pair(&check, *advice));
    }
  });
  Report report{.title = "Advice"};
  KeepOnePerRank(ranks, report);
  DescribeSteps(ranks, 0, report);
  DescribeMeanStep(ranks, report);
  AdviceById all;
  for (const RankSteps& rank : ranks) {
    for (auto [entry, end] = advice_of_path.equal_range(rank.path); entry != end; ++entry)
      Record(all, *entry->second.first, entry->second.second, rank);
  }
  if (topic == "all") CheckAcrossRanks(ranks, all, report);
  DescribeAdvice(all, report);
  const std::string stem = "/mstt_advisor_" + Timestamp();
  WriteWorkbook(output + "/log" + stem + ".xlsx", report);
  report.tables.erase(report.tables.begin());  // The page has the advice in its headlines.
  WriteHtml(output + stem + ".html", report);
  return report;
}

}  // namespace npud::analysis
