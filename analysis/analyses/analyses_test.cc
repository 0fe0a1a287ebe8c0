#include <gmock/gmock.h>

#include <bitset>
#include <random>

#include "analysis/analyses/clocks.h"
#include "analysis/analyses/operators.h"
#include "analysis/analyses/verdict.h"
#include "tests/helpers/temp_folder.h"

namespace npud::analysis {
namespace {

using testing::ElementsAre;

Span& AddSpan(Profile& profile, Kind kind, const char* name, Ns start_us, Ns end_us) {
  auto& spans = kind == Kind::kOperator ? profile.on_host : profile.on_device;
  return spans.emplace_back(Span{.start = start_us * 1000,
                                 .end = end_us * 1000,
                                 .name = profile.names.Intern(name),
                                 .kind = kind});
}

TEST(TakeSteps, AgreesWithACountOfEachMicrosecond) {
  constexpr int kStepUs = 200;
  std::mt19937 random(5);
  for (int round = 0; round < 300; ++round) {
    Profile profile;
    profile.platform = round % 2 == 0 ? Platform::kCpu : Platform::kGpu;
    profile.steps = {{7, 0, Ns{kStepUs} * 1000}};
    const Kind computes = profile.platform == Platform::kCpu ? Kind::kOperator : Kind::kKernel;
    std::bitset<kStepUs> computing;
    std::bitset<kStepUs> communicating;
    for (int count = 0; count < 12; ++count) {
      const Ns start = random() % (kStepUs - 30);
      const Ns end = start + 1 + random() % 30;
      const bool is_collective = random() % 3 == 0;
      AddSpan(profile, is_collective ? Kind::kCollective : computes, "aten::mm", start, end);
      for (Ns us = start; us < end; ++us) (is_collective ? communicating : computing).set(us);
    }
    profile.Finish();
    const std::vector<StepTimes> steps = TakeSteps(profile).steps;
    ASSERT_EQ(steps.size(), 1);
    ASSERT_EQ(steps[0].step, 7);
    ASSERT_EQ(steps[0].computing, computing.count());
    ASSERT_EQ(steps[0].exposed, (communicating & ~computing).count());
    ASSERT_EQ(steps[0].overlapped, (communicating & computing).count());
    ASSERT_EQ(steps[0].free, (~communicating & ~computing).count());
  }
}

TEST(TakeSteps, OnAnNpuKeepsPreparingAndReceivingApart) {
  Profile profile;
  profile.platform = Platform::kNpu;
  profile.steps = {{1, 0, 100'000}};
  AddSpan(profile, Kind::kCollective, "hcom_receive__1", 10, 30);
  AddSpan(profile, Kind::kKernel, "MatMul", 35, 60);
  profile.Finish();
  const RankSteps rank = TakeSteps(profile);
  ASSERT_EQ(rank.steps.size(), 1);
  EXPECT_EQ(rank.steps[0].preparing, 10);
  EXPECT_EQ(rank.steps[0].bubble, 20);
  EXPECT_EQ(rank.steps[0].free, 5);
  EXPECT_TRUE(rank.uses_p2p);
}

TEST(TakeSteps, ShowsTheVendorsTimesWhereTheKernelsDisagreeAndSaysSo) {
  Profile profile;
  profile.platform = Platform::kNpu;
  profile.reported_steps = {{.step = 1, .computing = 50}};
  AddSpan(profile, Kind::kKernel, "MatMul", 0, 20).step = 1;
  const RankSteps rank = TakeSteps(profile);
  EXPECT_EQ(rank.steps.at(0).computing, 50);
  EXPECT_THAT(rank.notes, ElementsAre(testing::HasSubstr("do not add up")));
}

TEST(OperatorTotals, SelfTimeLeavesOutOnlyWhatIsNestedOnTheSameThread) {
  Profile profile;
  AddSpan(profile, Kind::kOperator, "aten::mm", 0, 30);
  AddSpan(profile, Kind::kOperator, "aten::linear", 0, 100);
  AddSpan(profile, Kind::kOperator, "aten::mm", 40, 90).track = 1;
  profile.Finish();
  const Totals totals = OperatorTotals(profile);
  EXPECT_EQ(totals.at("aten::linear").self_us, 70);
  EXPECT_EQ(totals.at("aten::mm").count, 2);
  EXPECT_EQ(Largest(totals, 1).at(0).first, "aten::mm");
}

TEST(CollectiveType, IsTheSameForEveryLibrary) {
  for (const char* name :
       {"hcom_allReduce__586_0_1", "ncclKernel_AllReduce_RING", "gloo:all_reduce"})
    EXPECT_EQ(CollectiveType(name), "allreduce") << name;
}

// Eight ranks on four hosts, with five steps of 100 ms. The `slow` ones compute for 20 ms of the
// time that the others wait, in the first `slow_steps`.
std::vector<RankSteps> RanksInLockstep(const RankSet& slow, int slow_steps = 5) {
  std::vector<RankSteps> ranks(8);
  for (int number = 0; number < 8; ++number) {
    RankSteps& rank = ranks[number];
    rank.rank = number;
    rank.host = "node" + std::to_string(number / 2);
    rank.platform = Platform::kNpu;
    for (int step = 0; step < 5; ++step) {
      const double lag = slow.contains(number) && step < slow_steps ? 20'000 : 0;
      rank.steps.push_back({.step = step, .computing = 70'000 + lag, .exposed = 30'000 - lag});
    }
  }
  return ranks;
}

TEST(Judge, NamesTheRanksThatOthersWaitForAndAHostOnlyIfAllItsRanksAreSlow) {
  const Verdict verdict = Judge(RanksInLockstep({2, 3, 6}), {});
  std::vector<int64_t> named;
  for (const SlowRank& each : verdict.ranks) named.push_back(each.rank);
  ASSERT_THAT(named, ElementsAre(2, 3, 6));
  EXPECT_EQ(verdict.ranks[0].us, 20'000);
  EXPECT_THAT(verdict.nodes, ElementsAre("node1"));
}

TEST(Judge, AccusesNoRankThatIsRarelySlowOrThatNobodyWaitsFor) {
  EXPECT_EQ(Judge(RanksInLockstep({1}, 2), {}).ranks.size(), 0);
  std::vector<RankSteps> ranks = RanksInLockstep({});
  for (StepTimes& times : ranks[1].steps) times.free += 50'000;
  const Verdict verdict = Judge(ranks, {});
  EXPECT_EQ(verdict.ranks.size(), 0);
  EXPECT_EQ(verdict.compared, 8);
}

TEST(Judge, ComparesARankOnlyWithItsOwnPipelineStage) {
  Communication joined;
  joined.stages = {{0, 1}, {2, 3, 4, 5, 6, 7}};
  EXPECT_EQ(Judge(RanksInLockstep({0, 1}), joined).ranks.size(), 0);
}

TEST(Judge, OrdersSlowLinksByTheTimeLost) {
  Communication joined;
  joined.links = {{0, 1, "RDMA", 100, 10, 20},
                  {1, 2, "RDMA", 100, 50, 20},
                  {2, 3, "RDMA", 100, 6, 20},    // Near the usual bandwidth.
                  {3, 0, "RDMA", 0.1, 90, 20}};  // Too little data to tell.
  std::vector<double> lost_ms;
  for (const Link& link : Judge({}, joined).links) lost_ms.push_back(LostMs(link));
  EXPECT_THAT(lost_ms, ElementsAre(45, 5));
}

RankClock ClockOf(const std::string& host, Ns ahead_us, int collectives) {
  Profile profile;
  profile.path = host + ".json";
  profile.host = host;
  for (int step = 0; step < collectives; ++step)
    AddSpan(profile, Kind::kCollective, "allreduce", 0, Ns{step} * 1000 + ahead_us).step = step;
  return RankClock(profile);
}

TEST(AlignClocks, UsesWhatFetchMeasuredUnlessCollectivesShowOtherwise) {
  const TempFolder folder;
  folder.Write("c.manifest", R"({
    "hosts": [{"host": "b", "clock_offset_ns": 7000, "clock_error_ns": 100},
              {"host": "c", "clock_offset_ns": 50, "clock_error_ns": 100}],
    "ranks": [{"host": "b", "path": "x/b.json"}, {"host": "c", "path": "x/c.json"}]})");
  std::vector<RankClock> clocks = {ClockOf("a", 0, 4), ClockOf("b", 0, 4), ClockOf("c", 5000, 4),
                                   ClockOf("d", 5000, 0)};
  AlignClocks({&clocks[0], &clocks[1], &clocks[2], &clocks[3]}, folder.path());
  std::vector<std::string> found;
  for (const RankClock& each : clocks)
    found.push_back(each.basis + " " + std::to_string(each.offset));
  EXPECT_THAT(found, ElementsAre("reference 0", "fetch 7000", "collectives 5000000", "none 0"));
}

}  // namespace
}  // namespace npud::analysis
