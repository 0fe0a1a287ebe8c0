#include "shim/native/capture_tracker.h"

#include <gmock/gmock.h>

#include <map>
#include <random>

#include "ipc/codec.h"

namespace npud::shim {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using Fields = std::map<std::string, std::string>;

Plan MakePlan(const std::string& id, Fields options) {
  options.insert({{"log_file", "out"}, {"max_duration_s", "300"}});
  return Plan::For({{.capture = id, .options = {options.begin(), options.end()}}});
}

class TrackerTest : public testing::Test {
 protected:
  void Arm(const std::string& id, const Fields& options) {
    std::ignore = tracker_.Arm(MakePlan(id, options), now_, /*now_unix_ms=*/1000);
  }

  // Returns whether the capture begins at the end of this step.
  bool Step() { return steps_.Advance() && tracker_.Claim(true, pthread_self(), now_); }

  void Apply(Transition transition, const ipc::Measures& measures = {}) {
    tracker_.Apply("c", transition, measures, now_);
  }

  CaptureTracker::Wake Advance(Clock::duration time) { return tracker_.Advance(now_ += time); }

  std::string Reported(const std::string& id, const char* key) {
    tracker_.Flush([&](const ipc::Report& report) {
      reports_[report.capture] = ToMessage(report);
      return true;
    });
    return reports_[id].Get(key);
  }

  StepCounter steps_;
  CaptureTracker tracker_{steps_, pthread_self()};
  // Later than any real step, whose time comes from the real clock.
  Time now_ = Clock::now() + 1h;
  std::map<std::string, ipc::Message> reports_;
};

TEST_F(TrackerTest, BeginsWhenTheStartStepLessTheWarmUpHasFinished) {
  Arm("c", {{"start_step", "4"}, {"warmup", "1"}, {"iterations", "2"}});
  EXPECT_FALSE(steps_.Advance());
  EXPECT_FALSE(steps_.Advance());
  EXPECT_FALSE(tracker_.Claim(false, pthread_self(), now_));
  EXPECT_TRUE(Step());
  tracker_.End("c", {ipc::State::kDone});
  EXPECT_FALSE(steps_.Advance());
}

TEST_F(TrackerTest, RefusesAPassedStepAndASecondCapture) {
  steps_.set_step(10);
  Arm("late", {{"start_step", "10"}, {"iterations", "1"}});
  EXPECT_THAT(Reported("late", "error"),
              HasSubstr("step 10 has passed (the process is at step 10)"));
  Arm("first", {{"iterations", "1"}});
  Arm("second", {{"iterations", "1"}});
  EXPECT_EQ(Reported("first", "start_step"), "11");
  EXPECT_THAT(Reported("second", "error"), HasSubstr("capture first is armed"));
}

TEST_F(TrackerTest, DoesNotCaptureOtherStepsWhenTheCountJumps) {
  Arm("c", {{"start_step", "10"}, {"iterations", "1"}});
  steps_.set_step(500);
  EXPECT_FALSE(Step());
  EXPECT_EQ(Reported("c", "state"), "failed");
}

TEST_F(TrackerTest, AHeldCaptureWaitsForAStepThatItCanStillReach) {
  Plan plan = MakePlan("c", {{"iterations", "1"}});
  plan.held = true;
  ASSERT_TRUE(tracker_.Arm(plan, now_, 0).ok());
  EXPECT_FALSE(Step() || Step());
  tracker_.Release({"c", 2, 1});
  EXPECT_EQ(Reported("c", "held") + Reported("c", "round"), "11");
  EXPECT_FALSE(Step());
  tracker_.Release({"c", 5, 2});
  EXPECT_EQ(Reported("c", "held"), "");
  EXPECT_FALSE(Step());
  EXPECT_TRUE(Step());
}

TEST_F(TrackerTest, ACaptureThatBeganTooEarlyBeginsAgain) {
  Arm("c", {{"iterations", "9"}});
  ASSERT_TRUE(Step());
  tracker_.Release({"c", 3, 2});
  Apply(Transition::kRecording, {.start_step = 1});
  EXPECT_EQ(Reported("c", "state") + Reported("c", "start_step"), "armed3");
  EXPECT_TRUE(tracker_.must_restart());
  Apply(Transition::kDiscarded);
  EXPECT_FALSE(tracker_.must_restart());
  EXPECT_FALSE(tracker_.stop_request());
  EXPECT_FALSE(Step());
  EXPECT_TRUE(Step());
}

TEST_F(TrackerTest, AHoldThatIsNeverReleasedEnds) {
  Plan plan = MakePlan("c", {{"iterations", "1"}});
  plan.held = true;
  ASSERT_TRUE(tracker_.Arm(plan, now_, 0).ok());
  Advance(CaptureTracker::kHoldLimit);
  EXPECT_EQ(Reported("c", "state"), "failed");
}

TEST_F(TrackerTest, RoundsTheStartUp) {
  steps_.set_step(10);
  Arm("c", {{"iterations", "1"}, {"start_roundup", "10"}});
  EXPECT_EQ(Reported("c", "start_step"), "20");
}

TEST_F(TrackerTest, EndsWhenNoStepComes) {
  Arm("c", {{"start_step", "10"}, {"iterations", "1"}});
  EXPECT_EQ(Advance(0s).next, now_ + CaptureTracker::kStallLimit);
  Advance(CaptureTracker::kStallLimit);
  EXPECT_THAT(Reported("c", "error"), HasSubstr("ran no step for 600 s"));
  EXPECT_EQ(Advance(0s).next, Time::max());
}

TEST_F(TrackerTest, ByTheClockItWaitsForItsTimeAndInterruptsAtBothEnds) {
  Arm("c", {{"profile_start_time", "4000"}, {"duration_ms", "500"}});
  EXPECT_FALSE(Advance(2999ms).interrupt_main_thread);
  EXPECT_FALSE(tracker_.Claim(false, pthread_self(), now_));
  EXPECT_TRUE(Advance(1ms).interrupt_main_thread);
  ASSERT_TRUE(tracker_.Claim(false, pthread_self(), now_));
  // The profiler's own start does not eat into the duration.
  EXPECT_FALSE(Advance(1s).interrupt_main_thread);
  Apply(Transition::kRecording);
  EXPECT_FALSE(Advance(499ms).interrupt_main_thread);
  EXPECT_TRUE(Advance(1ms).interrupt_main_thread);
  EXPECT_EQ(NameOf(tracker_.stop_request()->state), "done");
}

TEST_F(TrackerTest, ABlockedThreadIsReportedUntilItStopsTheProfiler) {
  Arm("c", {{"iterations", "5"}});
  ASSERT_TRUE(Step());
  Apply(Transition::kRecording);
  Advance(300s);
  EXPECT_THAT(tracker_.stop_request()->reason, HasSubstr("--max-duration of 300 s"));
  Advance(CaptureTracker::kUrgentPatience);
  EXPECT_EQ(Reported("c", "state"), "finishing");
  EXPECT_THAT(Reported("c", "error"), HasSubstr("profiler is still on"));
  Apply(Transition::kStopping);
  EXPECT_EQ(Reported("c", "stuck") + Reported("c", "error"), "");
}

TEST_F(TrackerTest, AWriterThatMakesNoProgressFreesTheProcess) {
  Arm("c", {{"iterations", "5"}});
  ASSERT_TRUE(Step());
  Apply(Transition::kWriting);
  Advance(59s);
  tracker_.NoteWriting(now_);
  Advance(59s);
  EXPECT_EQ(Reported("c", "state"), "finishing");
  Advance(1s);
  EXPECT_THAT(Reported("c", "error"), HasSubstr("no progress for 60 s"));
  EXPECT_TRUE(tracker_.CheckFree().ok());
}

TEST_F(TrackerTest, InAnyOrderOfEventsOneCaptureHoldsTheProcessAndEndsStayEnded) {
  std::mt19937 random(6);
  std::map<std::string, std::string> ended;
  std::string claimed;
  for (int event = 0; event < 5000; ++event) {
    const std::string active = tracker_.plan() != nullptr ? tracker_.plan()->id() : "";
    const auto choice = random() % 8;
    if (choice == 0) {
      Arm(std::to_string(event),
          {{"start_step", std::to_string(random() % 2 == 0 ? -1 : steps_.step() + random() % 3)},
           {random() % 2 == 0 ? "iterations" : "duration_ms", "2"}});
    } else if (choice == 1) {
      tracker_.RequestStop(active, {ipc::State::kCancelled, "cancelled"}, now_);
    } else if (choice == 2) {
      const Time next = Advance(std::chrono::seconds(random() % 700)).next;
      ASSERT_GT(next, now_);
    } else if (choice == 3) {
      tracker_.End(std::exchange(claimed, ""), {ipc::State::kDone});
    } else if (Step()) {
      ASSERT_EQ(std::exchange(claimed, active), "");
    }
    Reported("", "");
    int open = 0;
    for (auto& [id, report] : std::exchange(reports_, {})) {
      if (id.empty()) continue;
      ASSERT_EQ(ended.count(id), 0);
      const std::string state = report.Get("state");
      if (state == "armed" || state == "finishing") {
        ASSERT_EQ(id, tracker_.plan()->id());
        ASSERT_LE(++open, 1);
      } else {
        ended[id] = state;
      }
    }
  }
  EXPECT_GT(ended.size(), 400);
}

TEST(Plan, OnlyAnEngineGetsALimitOnItsPauseThatWasNotAskedFor) {
  const auto limit_s = [](bool is_engine, std::optional<double> asked_s) {
    Plan plan;
    plan.limits.pause_s = asked_s;
    AdaptToProcess({.is_engine = is_engine}, false, plan);
    return plan.limits.pause_s;
  };
  EXPECT_EQ(limit_s(true, std::nullopt), 2);
  EXPECT_EQ(limit_s(true, 30), 30);
  EXPECT_EQ(limit_s(false, std::nullopt), std::nullopt);
}

TEST(Plan, OptionsThatTheBackendLacksOrThatAreNewBecomeWarnings) {
  const ipc::Facts facts{.step_source = "SGD.step",
                         .backend_version = "torch 2",
                         .accelerator = true,
                         .honoured_options = {"iterations", "log_file", "max_duration_s"}};
  Plan plan = MakePlan("c", {{"iterations", "1"}, {"from_the_future", "1"}});
  EXPECT_EQ(CheckAgainstFacts(facts, plan).error(), "");
  EXPECT_THAT(plan.request.warnings,
              ElementsAre(HasSubstr("--from-the-future is ignored: this npushim is too old")));
}

}  // namespace
}  // namespace npud::shim
