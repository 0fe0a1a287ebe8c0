#include <absl/strings/str_format.h>

#include <mutex>

#include "analysis/advisor/checks.h"
#include "analysis/analyses/verdict_report.h"
#include "analysis/analyze.h"
#include "analysis/readers/sources.h"
#include "analysis/why/causes.h"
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
  if (entry.advice.remedy != nullptr) entry.check.remedy = entry.advice.remedy;
  entry.ranks.push_back(rank.rank);
}

struct RankAdvice {
  const RankSteps* rank = nullptr;
  Advice advice;
};

// A rank that waits for a slower peer gains nothing by being quicker, and communication costs only
// where it is exposed. Ranks with little at stake beside the others are not named.
void RecordWhatCounts(const Check& check, std::vector<RankAdvice> found, const Verdict& verdict,
                      double least_exposed_us, AdviceById& all) {
  constexpr double kLeastShareLeft = 0.25;
  double most_us = 0;
  for (auto& [rank, advice] : found) {
    const auto slack = verdict.slack_us.find(rank->rank);
    const double slack_us = slack != verdict.slack_us.end() ? slack->second : 0;
    const double whole_us = advice.stake_us;
    const double us =
        check.topic == std::string_view("communication")
            ? std::min({whole_us, rank->Sum(&StepTimes::exposed) - slack_us, least_exposed_us})
            : whole_us - slack_us;
    // Advice whose stake cannot be told stays.
    advice.stake_us =
        whole_us == 0 ? 0
        : us > 0 && us >= advice.least_us && (slack_us == 0 || us >= kLeastShareLeft * whole_us)
            ? us
            : -1;
    most_us = std::max(most_us, advice.stake_us);
  }
  for (const auto& [rank, advice] : found) {
    if (advice.stake_us == 0 || advice.stake_us >= kLeastShareLeft * most_us)
      Record(all, check, advice, *rank);
  }
}

// In a pipeline, all waiting beyond that of the busiest rank is a wait for that rank.
double LeastExposedInPipeline(const std::vector<RankSteps>& ranks) {
  double us = HUGE_VAL;
  for (const RankSteps& rank : ranks) {
    if (rank.uses_p2p && !rank.steps.empty()) us = std::min(us, rank.Sum(&StepTimes::exposed));
  }
  return us;
}

void CheckSlowMajority(const std::vector<RankSteps>& ranks, const Verdict& verdict,
                       AdviceById& all) {
  constexpr Check kCheck{"slow_majority", "", "Most ranks are slow", kSlowMajorityRemedy};
  if (verdict.early_ranks.empty()) return;
  const std::string evidence = "these ranks are " + DescribeSlowMajority(verdict);
  const double us = std::ranges::max(verdict.early_ranks, {}, &SlowRank::us).us;
  for (const RankSteps& rank : ranks) {
    if (!std::ranges::binary_search(verdict.early_ranks, rank.rank, {}, &SlowRank::rank))
      Record(all, kCheck, {us * static_cast<double>(rank.steps.size()), evidence}, rank);
  }
}

void CheckAcrossRanks(const std::vector<RankSteps>& ranks, const Verdict& verdict, AdviceById& all,
                      Report& report) {
  constexpr Check kSlowRank{"slow_rank", "", "A slow rank",
                            "Compare this rank with another rank by running 'npuctl analyze "
                            "compare'. If it has more computing time, check its device and its "
                            "share of the data. If it has more free time, check its host."};
  constexpr Check kSlowLink{
      "slow_link", "", "A slow link",
      "Check the cable, port and switch of that link. Also check for other traffic on the link."};
  constexpr Check kRetransmission{
      "rdma_retransmission", "", "RDMA packets were probably retransmitted",
      "Check the switches for dropped packets and congestion. Also check their PFC settings."};
  constexpr double kRetransmissionMs = 4000;
  std::map<int64_t, const RankSteps*> by_number;
  for (const RankSteps& rank : ranks) by_number[rank.rank] = &rank;
  for (const Stragglers& each : verdict.stragglers) {
    const Check check{"late_ranks", "", "Ranks that are late in some steps",
                      RemedyForLateRank(each.cause)};
    for (const RankSteps& rank : ranks) {
      const bool is_late = each.ranks.empty() ? std::ranges::count(verdict.slow_steps, rank.rank,
                                                                   &SlowStep::rank) > 0
                                              : each.ranks[0] == rank.rank;
      if (is_late) Record(all, check, {each.lost_us, each.evidence}, rank);
    }
  }
  if (const auto& heavy = verdict.heavy_stage) {
    const Check check{"stage_imbalance", "", "An overloaded pipeline stage",
                      why::RemedyFor(why::Cause::kPipelineStage)};
    for (const int64_t number : heavy->ranks) {
      const RankSteps& rank = *by_number[number];
      Record(all, check, {heavy->lost_us * static_cast<double>(rank.steps.size()), heavy->evidence},
             rank);
    }
  }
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
      ForEachOperation(rank.communication, [&](auto& step, auto&, auto& operation,
                                               const Json& record) {
        const double elapsed =
            NumberIn(Member(record, "Communication Time Info"), "Elapse Time(ms)");
        double& quickest = quickest_ms.try_emplace({step, operation}, elapsed).first->second;
        quickest = std::min(quickest, elapsed);
        const double transit = TrafficOf(record, "RDMA").ms;
        if (is_first_pass || quickest < kRetransmissionMs || transit <= kRetransmissionMs) return;
        Record(
            all, kRetransmission,
            {transit * 1000,
             absl::StrFormat("%s takes over 4 s on every rank, with %.1f s of RDMA transfer time",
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
              {"Priority", "Finding", "Time lost, at most (ms)", "Share (%)", "Ranks", "Evidence",
               "Remedy"}};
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
            ? absl::StrFormat("up to %.1f ms (%.1f%%) lost", advice.stake_us / 1000, share * 100)
            : "an unknown amount of time lost";
    report.headlines.push_back(absl::StrFormat(
        "%d. %s [%s]: %s on %s.\nEvidence: %s.\nRemedy: %s", list.size(), check.title, priority,
        stake, RanksText(ranks), Printable(advice.evidence), check.remedy));
  }
  report.tables.insert(report.tables.begin(), std::move(table));
}

}  // namespace

Report Advise(const Query& query, const std::string& topic, const std::string& output) {
  std::vector<Check> checks;
  for (const auto& some : {HostChecks(), DeviceChecks(), KernelChecks()})
    checks.insert(checks.end(), some.begin(), some.end());
  std::erase_if(checks, [&](const Check& check) { return topic != "all" && topic != check.topic; });
  Report report{.title = "Advice"};
  const std::vector<Source> sources = FindPeers(query, report.notes);
  std::vector<RankSteps> ranks(sources.size());
  std::mutex mutex;
  std::multimap<std::string, std::pair<const Check*, Advice>> advice_of_path;
  ForEachProfile(sources, Depth::kEverything, [&](size_t index, Profile& profile) {
    Intervals free;
    RankSteps& rank = ranks[index] = TakeSteps(profile, &free);
    if (rank.platform == Platform::kNpu && rank.communication.empty()) {
      rank.notes.emplace_back(
          "there is no communication.json, so message sizes and links were not checked; to get "
          "that file, capture several ranks with --profiler-level Level1");
    }
    for (const Check& check : checks) {
      const auto advice = check.run({profile, rank, free});
      const std::lock_guard lock(mutex);
      if (advice) advice_of_path.emplace(rank.path, std::pair(&check, *advice));
    }
  });
  KeepOnePerRank(ranks, report);
  DescribeSteps(ranks, 0, report);
  DescribeMeanStep(ranks, report);
  const Communication joined = JoinCommunication(ranks);
  const Verdict verdict = Judge(ranks, joined);
  std::map<const Check*, std::vector<RankAdvice>> by_check;
  for (const RankSteps& rank : ranks) {
    for (auto [entry, end] = advice_of_path.equal_range(rank.path); entry != end; ++entry)
      by_check[entry->second.first].push_back({&rank, entry->second.second});
  }
  AdviceById all;
  for (auto& [check, found] : by_check)
    RecordWhatCounts(*check, std::move(found), verdict, LeastExposedInPipeline(ranks), all);
  if (topic == "all") {
    report.links = joined.links;
    CheckAcrossRanks(ranks, verdict, all, report);
    CheckSlowMajority(ranks, verdict, all);
    DescribeBlindSpots(verdict, report);
  }
  DescribeAdvice(all, report);
  if (all.empty() && !verdict.late_end) {
    const bool has_times =
        std::ranges::none_of(ranks, [](const RankSteps& rank) { return rank.steps.empty(); });
    report.headlines.emplace_back(
        has_times ? "No check found a problem."
                  : "Most checks could not run, because a trace has no step times.");
  }
  const std::string stem = "/mstt_advisor_" + Timestamp();
  WriteWorkbook(output + "/log" + stem + ".xlsx", report);
  report.tables.erase(report.tables.begin());  // The page has the advice in its headlines.
  WriteHtml(output + stem + ".html", report);
  return report;
}

}  // namespace npud::analysis
