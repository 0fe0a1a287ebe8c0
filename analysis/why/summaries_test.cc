// A job that is judged from its hosts' summaries gets the answer that all of its records give.
#include "analysis/why/summaries.h"

#include <gmock/gmock.h>

#include <csignal>

#include "tests/helpers/simulated_job.h"

namespace npud::why {
namespace {

constexpr int kHosts = 40;
constexpr int kRanksOfHost = 2;
constexpr int kAllRanks = kHosts * kRanksOfHost;

Answer ExplainFromSummaries(SimulatedJob job) {
  std::vector<v1::RecordList> hosts(kHosts);
  for (v1::Record& record : job.records) {
    const int64_t host = record.process().rank() / kRanksOfHost;
    record.mutable_process()->set_host(std::to_string(host));
    *hosts[host].add_records() = record;
  }
  std::vector<const v1::Record*> summaries;
  for (v1::RecordList& list : hosts) {
    ReduceToSummaries(list, Options().last_s);
    EXPECT_LT(list.ByteSizeLong(), 150 * kRanksOfHost);
    for (const v1::Record& record : list.records()) summaries.push_back(&record);
  }
  Options options;
  options.read_in_full = [&](std::vector<const v1::Record*>& run) {
    const std::set<std::string> chosen = ChooseHosts(run);
    EXPECT_EQ(chosen.size(), kMaxHostsReadInFull);
    for (const v1::Record*& record : run) {
      if (!chosen.contains(record->process().host())) continue;
      v1::Record& full = job.records[record->process().rank()];
      *full.mutable_summary() = record->summary();
      full.mutable_summary()->set_is_read_in_full(true);
      record = &full;
    }
  };
  return Explain(summaries, options).at(0);
}

SimulatedJob SlowJob(unsigned seed, SimulatedPlace place,
                     const std::function<double(int, int)>& extra_s) {
  return SimulatedJob(kAllRanks, seed, 120, [&](int rank, int step) {
    return std::vector{Phase{place, v1::ACTIVITY_PYTHON, extra_s(rank, step)}, Forward(0.1)};
  });
}

TEST(Summaries, AHealthyJobStaysHealthyAndTheAnswerSaysWhatWasRead) {
  for (unsigned seed = 0; seed < 3; ++seed) {
    const Answer answer = ExplainFromSummaries(SimulatedJob(kAllRanks, seed, 120, kSteady));
    EXPECT_EQ(Verdict(answer), "healthy");
    EXPECT_THAT(answer.headline, testing::HasSubstr("records of 32 of the 80 ranks"));
    EXPECT_EQ(answer.ranks.size(), kAllRanks);
    EXPECT_TRUE(answer.missing_ranks.empty());
  }
}

TEST(Summaries, ALateRankOrHostIsFoundWhereverItIs) {
  const std::function<double(int)> faults[] = {[](int) { return 0.1; },
                                               [](int step) { return step > 60 ? 0.1 : 0; },
                                               [](int step) { return step == 90 ? 3 : 0; },
                                               [](int step) { return step % 5 == 0 ? 0.4 : 0; }};
  for (unsigned seed = 0; seed < 16; ++seed) {
    const int late = static_cast<int>(std::mt19937(seed)() % kAllRanks);
    const int together = seed / 8 == 0 ? 1 : kRanksOfHost;
    const SimulatedJob job =
        SlowJob(seed, seed / 4 % 2 ? kLoading : kTokenize, [&](int rank, int step) {
          return rank / together == late / together ? faults[seed % 4](step) : 0;
        });
    const Answer expected = job.Explain();
    ASSERT_THAT(expected.findings.at(0).ranks, testing::Contains(late)) << seed;
    EXPECT_EQ(Verdict(ExplainFromSummaries(job)), Verdict(expected)) << seed;
  }
}

TEST(Summaries, LateRanksThatWereNotReadAreMentioned) {
  const Answer answer = ExplainFromSummaries(SlowJob(
      0, kLoading, [](int rank, int step) { return rank % 4 == 1 && step > 60 ? 0.2 : 0; }));
  const Finding& finding = answer.findings.at(0);
  EXPECT_EQ(finding.cause, Cause::kDataLoader);
  ASSERT_FALSE(finding.ranks.empty());
  for (const int64_t rank : finding.ranks) EXPECT_EQ(rank % 4, 1);
  for (const int64_t rank : finding.similar_ranks) EXPECT_EQ(rank % 4, 1);
  EXPECT_EQ(finding.ranks.size() + finding.similar_ranks.size(), kAllRanks / 4);
  EXPECT_THAT(finding.summary, testing::HasSubstr("the same problem for"));
}

TEST(Summaries, TheRankBehindAHangOrADeathIsFound) {
  for (int culprit = 3; culprit < kAllRanks; culprit += 23) {
    const std::string ranks = " { " + std::to_string(culprit) + " }";
    SimulatedJob job(kAllRanks, 0, 30, kSteady);
    for (int rank = 0; rank < kAllRanks; ++rank) job.Hang(rank, kAllReduce, v1::ACTIVITY_LOCK);
    EXPECT_EQ(Verdict(ExplainFromSummaries(job)), Verdict(job.Explain()));
    job.Hang(culprit, kTokenize, v1::ACTIVITY_SLEEP);
    const Answer hung = ExplainFromSummaries(job);
    ASSERT_EQ(Verdict(hung), "hung rank_stopped" + ranks);
    EXPECT_THAT(hung.findings[0].evidence, testing::HasSubstr("... (31 in all) wait too"));
    EXPECT_THAT(hung.findings[0].evidence, testing::HasSubstr("the same wait for 48 more ranks"));

    for (v1::Record& record : job.records) {
      record.mutable_ending()->set_ago_s(20.3);
      record.mutable_ending()->set_exception("RuntimeError: " + std::string(200, '.') + " by peer");
    }
    v1::Record::Ending& ending = *job.records[culprit].mutable_ending() = {};
    ending.set_ago_s(20);
    ending.set_signal(SIGKILL);
    EXPECT_EQ(Verdict(ExplainFromSummaries(job)), "ended rank_died" + ranks);
  }
}

TEST(Summaries, SummariesAloneGiveNoAllClear) {
  v1::RecordList list;
  for (v1::Record& record : SimulatedJob(4, 0, 100, kSteady).records) *list.add_records() = record;
  ReduceToSummaries(list, Options().last_s);
  const Answer answer =
      Explain({list.records().pointer_begin(), list.records().pointer_end()}, {}).at(0);
  EXPECT_NE(answer.state, JobState::kHealthy);
  EXPECT_THAT(answer.headline, testing::HasSubstr("records of 0 of the 4 ranks"));
}

}  // namespace
}  // namespace npud::why
