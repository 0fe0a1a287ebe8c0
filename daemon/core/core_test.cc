#include <gmock/gmock.h>

#include "common/api/capture_state.h"
#include "common/api/status.h"
#include "tests/helpers/core_fixture.h"

namespace npud {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

TEST_F(CoreTest, ARankIsArmedOnlyOnceItSaysSo) {
  const FakeJob& a = Connect(10, Trainer(0));
  const FakeJob& b = Connect(11, Trainer(1));
  ASSERT_TRUE(Start("c").ok());
  Report(a, "c", v1::ARMED);
  EXPECT_FALSE(core_.IsAnswered("c"));
  Report(b, "c", v1::ARMED);
  EXPECT_TRUE(core_.IsAnswered("c"));
  EXPECT_EQ(Get("c").state(), v1::ARMED);
  Report(a, "c", v1::DONE);
  Report(b, "c", v1::FAILED);
  EXPECT_EQ(Get("c").state(), v1::PARTIAL);
}

TEST_F(CoreTest, RebuiltCapturesAreOrderedByWhenTheyWereAskedFor) {
  for (const int64_t created : {2, 3, 1}) {
    RankReport report{std::to_string(created), {1, created}};
    report.result.set_state(v1::ARMED);
    core_.OnReport(Connect(10 + created, Trainer(0)).id, report);
  }
  EXPECT_EQ(Get("").id(), "3");
  EXPECT_EQ(core_.List(caller_).captures(0).id(), "1");
}

TEST_F(CoreTest, ASilentRankFailsAndIsToldToStandDown) {
  const FakeJob& job = Connect(10, Trainer(0));
  ASSERT_TRUE(Start("c").ok());
  EXPECT_EQ(core_.NextDeadline(), host_.now + Coordinator::kAnswerTimeout);
  Advance(Coordinator::kAnswerTimeout - 1ms);
  EXPECT_EQ(Get("c").state(), v1::PENDING);
  Advance(1ms);
  Report(job, "c", v1::ARMED);
  EXPECT_EQ(Get("c").state(), v1::FAILED);
  EXPECT_THAT(job.orders, ElementsAre("arm c", "cancel c"));
}

TEST_F(CoreTest, AFrozenRankIsStuckAfterItsTimeoutAndCanStillFinish) {
  const FakeJob& job = Connect(10, Trainer(0));
  ASSERT_TRUE(Start("c", "timeout_s", "30").ok());
  Report(job, "c", v1::RUNNING);
  Advance(30s + Coordinator::kSilenceTimeout);
  EXPECT_TRUE(IsSettled(Get("c")));
  EXPECT_THAT(Get("c").ranks(0).error(), HasSubstr("profiler is still on"));
  Report(job, "c", v1::PARTIAL);
  EXPECT_EQ(Get("c").state(), v1::PARTIAL);
}

TEST_F(CoreTest, ARankPresumedDeadCanComeBack) {
  const FakeJob& job = Connect(10, Trainer(0));
  ASSERT_TRUE(Start("c").ok());
  Report(job, "c", v1::RUNNING);
  core_.RemoveProcess(job.id);
  EXPECT_THAT(Get("c").ranks(0).error(), HasSubstr("died during the capture"));
  EXPECT_EQ(core_.Status(caller_).processes_size(), 0);
  Report(Connect(10, Trainer(0)), "c", v1::DONE);
  EXPECT_EQ(Get("c").state(), v1::DONE);
}

TEST_F(CoreTest, ARebuiltCaptureIsNotDoneUntilAllItsRanksReport) {
  Report(Connect(10, Trainer(0)), "old", v1::DONE);
  EXPECT_EQ(Get("old").state(), v1::PARTIAL);
  EXPECT_EQ(Get("old").unreported_ranks(), 1);
  Report(Connect(11, Trainer(1)), "old", v1::DONE);
  EXPECT_EQ(Get("old").state(), v1::DONE);
}

TEST_F(CoreTest, AParserDecidesTheResultAfterItsJobHasExited) {
  const FakeJob& a = Connect(10, Trainer(0));
  const FakeJob& b = Connect(11, Trainer(1));
  ASSERT_TRUE(Start("c").ok());
  for (const FakeJob* job : {&a, &b}) {
    Report(*job, "c", v1::FINISHING, /*parsing=*/true);
    core_.AttachParser(job->identity, "c");
    core_.RemoveProcess(job->id);
  }
  EXPECT_EQ(Get("c").state(), v1::FINISHING);
  v1::RankResult verdict;
  verdict.set_state(v1::DONE);
  core_.DetachParser(a.identity, "c", verdict);
  core_.DetachParser(b.identity, "c", std::nullopt);
  EXPECT_EQ(Get("c").ranks(0).state(), v1::DONE);
  EXPECT_EQ(Get("c").ranks(1).state(), v1::PARTIAL);
}

TEST_F(CoreTest, AReleaseIsAnsweredOnlyByAReportOfItsRound) {
  const FakeJob& job = Connect(10, Trainer(0));
  ASSERT_TRUE(Start("c").ok());
  Report(job, "c", v1::ARMED);
  Advance(Coordinator::kAnswerTimeout - 1ms);
  v1::ReleaseRequest release;
  release.set_id("c");
  release.set_round(1);
  release.add_starts()->set_job(Get("c").ranks(0).job());
  release.mutable_starts(0)->set_step(9);
  for (int repeat = 0; repeat < 2; ++repeat) ASSERT_TRUE(core_.Release(caller_, release).ok());
  Advance(1ms);
  Report(job, "c", v1::ARMED);
  EXPECT_FALSE(core_.IsAnswered("c"));
  RankReport answer{.capture_id = "c", .round = 1};
  answer.result.set_state(v1::ARMED);
  core_.OnReport(job.id, answer);
  EXPECT_EQ(Get("c").state(), v1::ARMED);
  EXPECT_EQ(Get("c").ranks(0).pace().step(), 7);
  EXPECT_THAT(job.orders, ElementsAre("arm c", "release c 9"));
}

TEST_F(CoreTest, APodSelectorLeavesOutOnlyProcessesKnownToBeInOtherPods) {
  std::vector<FakeJob> jobs(3);
  for (const int pid : {0, 1, 2}) {
    core_.AddProcess({.pid = pid + 10,
                      .uid = 1,
                      .instance = std::to_string(pid),
                      .pod_uid = std::string(pid, 'p')},
                     Trainer(pid), &jobs[pid]);
  }
  v1::StartCaptureRequest request;
  request.mutable_options()->set_iterations(1);
  request.mutable_selector()->add_pod_uids("pp");
  EXPECT_THAT(Pids(core_.Start(caller_, request)), ElementsAre(10, 12));
}

TEST_F(CoreTest, ARetryCapturesNothingTwice) {
  const FakeJob& job = Connect(10, Trainer(0));
  ASSERT_TRUE(Start("c").ok());
  ASSERT_TRUE(Start("c").ok());
  EXPECT_TRUE(absl::IsAlreadyExists(Start("c", "with_stack", "true").status()));
  EXPECT_THAT(job.orders, ElementsAre("arm c"));
}

TEST_F(CoreTest, AnIdIsRefusedForOtherTargetsAndOptionsAlsoAfterARestart) {
  FakeJob& job = Connect(10, Trainer(0));
  const auto check = [&] {
    EXPECT_TRUE(absl::IsAlreadyExists(Start("c", "pids", "10").status()));
    EXPECT_TRUE(absl::IsAlreadyExists(Start("c", "with_stack", "true").status()));
    EXPECT_TRUE(Start("c").ok());
    EXPECT_THAT(job.orders, ElementsAre("arm c"));
  };
  ASSERT_TRUE(Start("c").ok());
  Answer(job, v1::DONE);
  check();
  for (const auto& records : {std::vector{core_.Record("c")}, {}}) {
    Restart(records);
    Reconnect(job);
    Answer(job, v1::DONE);
    check();
  }
  core_.RemoveProcess(job.id);
  EXPECT_TRUE(Start("c").ok());
  Connect(11, Trainer(0));
  EXPECT_THAT(ErrorText(Start("c").status()), HasSubstr("to other processes"));
}

TEST_F(CoreTest, AShimsReportOnAForgottenCaptureIsNotTheResultOfANewOne) {
  FakeJob& job = Connect(10, Trainer(0));
  ASSERT_TRUE(Start("c").ok());
  --*job.armed.origin.created_unix_ms;
  Answer(job, v1::DONE);
  EXPECT_EQ(Get("c").state(), v1::REFUSED);
}

TEST_F(CoreTest, UsersWithTheSameIdEachHaveTheirOwnCapture) {
  const Caller first = caller_;
  const Caller second{"user2", 2};
  const Caller root{"root", 0, true};
  FakeJob& a = Connect(10, Trainer(0));
  FakeJob& b = Connect(20, Trainer(0), /*uid=*/2);
  std::vector<std::string> keys = {Start("c").value()};
  Answer(a, v1::DONE);
  caller_ = second;
  keys.push_back(Start("c", "with_stack", "true").value());
  Answer(b, v1::PARTIAL);
  EXPECT_THAT(b.orders, ElementsAre("arm c"));
  EXPECT_THAT(ErrorText(core_.Get(root, "c").status()), HasSubstr("c@user1, c@user2"));
  const RankReport earlier = a.armed;
  caller_ = root;
  keys.push_back(Start("c", "pids", "10").value());
  EXPECT_NE(a.armed.capture_id, "c");  // The shim would answer with its first report.
  Answer(a, v1::ARMED);

  const auto check = [&] {
    EXPECT_EQ(core_.Get(first, "c")->state(), v1::DONE);
    EXPECT_EQ(core_.Get(second, "c")->state(), v1::PARTIAL);
    EXPECT_EQ(core_.Get(root, "c")->state(), v1::ARMED);
    EXPECT_EQ(core_.Get(root, "c@user2")->state(), v1::PARTIAL);
    EXPECT_EQ(core_.Get(first, "c@root")->id(), "c@root");
    EXPECT_TRUE(absl::IsNotFound(core_.Get(first, "c@user2").status()));
  };
  check();
  Restart({core_.Record(keys[0]), core_.Record(keys[1]), core_.Record(keys[2])});
  check();
  Restart();
  Reconnect(a);
  Reconnect(b);
  Answer(b, v1::PARTIAL);
  Answer(a, v1::ARMED);
  a.armed = earlier;
  Answer(a, v1::DONE);
  check();
}

TEST_F(CoreTest, OnlyItsRequesterAndAdminsLearnOfACapturesOtherHosts) {
  Connect(10, Trainer(0));
  const Caller root{"root", 0, true};
  v1::StartCaptureRequest request;
  request.mutable_options()->set_iterations(1);
  request.mutable_roster()->add_hosts()->set_name("other");
  v1::ReleaseRequest release;
  release.set_id(core_.Start(root, request).value());
  release.mutable_roster();
  ASSERT_TRUE(core_.Release(caller_, release).ok());
  EXPECT_FALSE(Get("").has_roster());
  EXPECT_EQ(core_.Get(root, "")->roster().hosts_size(), 1);
  request.mutable_roster()->add_hosts()->set_name(std::string(1 << 20, 'x'));
  EXPECT_TRUE(absl::IsInvalidArgument(core_.Start(root, request).status()));
}

TEST_F(CoreTest, ARankIsToldHowManyThereAreOnAllHosts) {
  const FakeJob& job = Connect(10, {.default_target = true, .rank = 0, .world_size = 16});
  Connect(11, {.default_target = true, .rank = 1, .world_size = 16});
  v1::StartCaptureRequest request;
  request.mutable_options()->set_iterations(1);
  const auto total = [&] {
    request.set_id(NewCaptureId());
    EXPECT_TRUE(core_.Start(caller_, request).ok());
    return job.total_ranks;
  };
  EXPECT_EQ(total(), 2);
  request.set_hold(true);
  EXPECT_EQ(total(), 16);
  for (const int rank : {0, 1, 8}) request.mutable_selector()->add_rank_list(rank);
  EXPECT_EQ(total(), 3);
  request.mutable_roster()->set_rank_count(6);
  EXPECT_EQ(total(), 6);
}

TEST_F(CoreTest, AProcessThatOnlyClosedItsConnectionHasNotDied) {
  FakeJob& job = Connect(10, Trainer(0));
  ASSERT_TRUE(Start("c").ok());
  Answer(job, v1::RUNNING);
  core_.RemoveProcess(job.id, Departure::kRunsOn);
  Advance(Coordinator::kReconnectTimeout - 1ms);
  Reconnect(job);
  Answer(job, v1::RUNNING);
  core_.RemoveProcess(job.id, Departure::kRunsOn);
  Advance(1ms);
  EXPECT_EQ(Get("c").state(), v1::RUNNING);
  Advance(Coordinator::kReconnectTimeout);
  EXPECT_EQ(Get("c").state(), v1::FAILED);
  EXPECT_THAT(Get("c").ranks(0).error(), HasSubstr("is still running"));
}

TEST_F(CoreTest, UsersNeitherSeeNorTouchEachOthersCaptures) {
  Connect(10, Trainer(0));
  const FakeJob& other = Connect(20, Trainer(0), /*uid=*/2);
  EXPECT_THAT(Pids(Start("c")), ElementsAre(10));
  EXPECT_THAT(ErrorText(Start("d", "pids", "20").status()), HasSubstr("another user"));
  Report(other, "c", v1::DONE);
  const Caller stranger{"user2", 2};
  EXPECT_FALSE(core_.Get(stranger, "c").ok());
  EXPECT_FALSE(core_.Cancel(stranger, "").ok());
  EXPECT_EQ(core_.List(stranger).captures_size(), 0);
  EXPECT_EQ(core_.Status(stranger).processes(0).pid(), 20);
  EXPECT_EQ(core_.Get({"root", 0, true}, "c")->ranks_size(), 1);
}

TEST_F(CoreTest, SelectsTrainersUnlessToldOtherwise) {
  Connect(kLauncher, {});
  Connect(12, {});
  EXPECT_THAT(ErrorText(Start("none").status()), HasSubstr("--pids 12,99"));
  Connect(10, Trainer(1));
  Connect(11, Trainer(0));
  EXPECT_THAT(Pids(Start("all")), ElementsAre(11, 10));
  EXPECT_THAT(Pids(Start("any", "pids", "0")), ElementsAre(11, 10));
  EXPECT_THAT(Pids(Start("launcher", "pids", "99")), ElementsAre(11, 10));
  EXPECT_THAT(Pids(Start("job", "job", "user1/node:99")), ElementsAre(11, 10));
  EXPECT_THAT(Pids(Start("worker", "pids", "12")), ElementsAre(12));
  EXPECT_THAT(Pids(Start("rank", "rank_list", "1")), ElementsAre(10));
  EXPECT_THAT(Pids(Start("limit", "process_limit", "1")), ElementsAre(11));
  EXPECT_THAT(ErrorText(Start("x", "rank_list", "5").status()), HasSubstr("the ranks are 0-1"));
  EXPECT_THAT(ErrorText(Start("x", "job_id", "5").status()), HasSubstr("user1/node:99"));
  EXPECT_THAT(Get(Start("some", "pids", "10,500").value()).ranks(1).error(),
              HasSubstr("has exited"));
}

TEST_F(CoreTest, ADeviceTakesOneCaptureAtATime) {
  ProcessFacts facts = Trainer(0);
  facts.device = "npu0";
  const FakeJob& first = Connect(10, facts);
  Connect(11, facts);
  EXPECT_EQ(Get(Start("both").value()).ranks(1).state(), v1::REFUSED);
  EXPECT_EQ(Get(Start("busy", "pids", "11").value()).state(), v1::REFUSED);
  Report(first, "both", v1::DONE);
  EXPECT_EQ(Get(Start("free", "pids", "11").value()).state(), v1::PENDING);
}

TEST_F(CoreTest, RolesThatShareADeviceAreToldToTakeTurns) {
  ProcessFacts facts = {.default_target = true, .device = "npu0", .framework_job = "ray-1"};
  facts.role = "Actor";
  const FakeJob& actor = Connect(10, facts);
  facts.role = "Rollout";
  Connect(11, facts);
  EXPECT_THAT(Get(Start("both").value()).ranks(1).error(),
              testing::HasSubstr("one after the other: capture again with --role Rollout"));
  Report(actor, "both", v1::DONE);
  EXPECT_EQ(Get(Start("turn", "role", "Rollout").value()).ranks(0).state(), v1::PENDING);
}

TEST_F(CoreTest, APidAboveAnEnginesWorkersStandsForThemWithAWarning) {
  Connect(kLauncher, {.command = "vllm"});
  const FakeJob& rank = Connect(10, Trainer(0));
  EXPECT_THAT(Get(Start("launcher", "pids", "99").value()).warnings(), testing::IsEmpty());
  core_.UpdateProcess(rank.id, {.default_target = true, .framework_job = "vllm-1"});
  EXPECT_THAT(Get(Start("server", "pids", "99").value()).warnings(),
              testing::ElementsAre(testing::HasSubstr("pid 99 (vllm) runs no model")));
  EXPECT_THAT(Get(Start("worker", "pids", "10").value()).warnings(), testing::IsEmpty());
}

TEST_F(CoreTest, AShutdownCoversOnlyThatServiceOfThatUser) {
  const auto engine = [&](int64_t pid, const std::string& service, uid_t uid) {
    return Connect(pid, {.framework_job = service, .is_service = true}, uid).id;
  };
  const std::vector<ProcessId> engines = {engine(10, "vllm-1", 1), engine(11, "vllm-2", 1),
                                          engine(12, "vllm-1", 2)};
  core_.UpdateProcess(Connect(kLauncher, {}).id, {.stopped_job = "vllm-1"});
  const ProcessRegistry& registry = core_.processes();
  for (const ProcessId id : engines)
    EXPECT_EQ(registry.IsBeingStopped(*registry.Find(id)), id == engines[0]);
  Advance(std::chrono::hours(1));
  EXPECT_FALSE(registry.IsBeingStopped(*registry.Find(engines[0])));
}

TEST_F(CoreTest, ACaptureOfTheCpuAloneDoesNotHoldTheDevice) {
  ProcessFacts facts = Trainer(0);
  facts.device = "npu0";
  Connect(10, facts);
  Connect(11, facts);
  v1::StartCaptureRequest request;
  request.mutable_options()->set_iterations(1);
  request.mutable_options()->add_activities(v1::TraceOptions::CPU);
  request.mutable_selector()->add_pids(10);
  ASSERT_TRUE(core_.Start({.sees_all_jobs = true}, request).ok());
  EXPECT_EQ(Get(Start("npu", "pids", "11").value()).state(), v1::PENDING);
}

TEST_F(CoreTest, ForgetsOldCapturesButNotOneInProgress) {
  const FakeJob& job = Connect(10, Trainer(0));
  for (size_t i = 0; i < Coordinator::kMaxSettledCaptures + 5; ++i) {
    Report(job, Start(std::to_string(i)).value(), i == 0 ? v1::ARMED : v1::REFUSED);
  }
  EXPECT_EQ(core_.List(caller_).captures_size(), Coordinator::kMaxSettledCaptures);
  EXPECT_TRUE(core_.Get(caller_, "0").ok());
  EXPECT_FALSE(core_.Get(caller_, "1").ok());
}

TEST_F(CoreTest, ARebuiltCaptureClaimsNoTimeOfAsking) {
  const FakeJob& job = Connect(10, Trainer(0));
  Report(job, "rebuilt", v1::DONE);
  EXPECT_FALSE(Get("rebuilt").has_created_unix_ms());
  EXPECT_EQ(Get(Start("asked").value()).created_unix_ms(), host_.NowUnixMs());
}

TEST_F(CoreTest, AUserPushesOutOnlyItsOwnCapturesAndTheirDeadlines) {
  const FakeJob& job = Connect(10, Trainer(0));
  Report(job, Start("quiet").value(), v1::DONE);
  Advance(Coordinator::kAnswerTimeout);
  const Caller quiet = std::exchange(caller_, {"user2", 2});
  const FakeJob& busy = Connect(11, Trainer(0), 2);
  Report(busy, Start("first", "timeout_s", "1h").value(), v1::DONE);
  for (size_t i = 0; i < Coordinator::kMaxSettledCaptures; ++i) {
    Report(busy, Start(std::to_string(i)).value(), v1::DONE);
  }
  EXPECT_TRUE(core_.Get(quiet, "quiet").ok());
  EXPECT_FALSE(core_.Get(caller_, "first").ok());
  Advance(Coordinator::kAnswerTimeout);
  EXPECT_EQ(core_.NextDeadline(), std::nullopt);
}

}  // namespace
}  // namespace npud
