#include "daemon/core/step_times.h"

#include <gtest/gtest.h>

#include <random>

namespace npud {
namespace {

struct WatchedJob {
  // Returns whether the detector saw a slowdown after any of the steps.
  bool Run(int steps, double seconds, bool in_capture = false) {
    bool seen = false;
    for (int i = 0; i < steps; ++i) {
      ++history.count;
      history.seconds.push_back(seconds);
      if (history.seconds.size() > 8) history.seconds.erase(history.seconds.begin());
      detector.Observe(history, in_capture);
      seen = seen || detector.slowdown();
    }
    return seen;
  }

  SlowdownDetector detector{1.5};
  StepReader::History history;
};

TEST(SlowdownDetector, FiresOnTheFifthSlowStepAndSaysHowSlow) {
  WatchedJob job;
  EXPECT_FALSE(job.Run(20, 1));
  EXPECT_FALSE(job.Run(4, 2));
  EXPECT_TRUE(job.Run(1, 2));
  const auto slowdown = job.detector.slowdown().value_or(SlowdownDetector::Slowdown());
  EXPECT_EQ(slowdown.steps, 5);
  EXPECT_EQ(slowdown.mean_seconds, 2);
  EXPECT_EQ(slowdown.baseline_seconds, 1);
  job.Run(2, 1);
  EXPECT_FALSE(job.detector.slowdown());
}

TEST(SlowdownDetector, PassesOverWarmUpAndCaptures) {
  WatchedJob job;
  EXPECT_FALSE(job.Run(1, 1) || job.Run(8, 30) || job.Run(60, 1));
  EXPECT_FALSE(job.Run(10, 5, true) || job.Run(6, 5) || job.Run(30, 1));
  EXPECT_TRUE(job.Run(5, 5));
}

TEST(SlowdownDetector, NoisyJobsWithPausesFireOnlyOnceTheyStaySlow) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    const double usual = std::pow(10.0, std::uniform_real_distribution(-2.0, 2.0)(random));
    std::uniform_real_distribution noise(0.85, 1.15);
    WatchedJob job;
    for (int step = 1; step <= 2000; ++step) {
      const bool pauses = step % (7 + seed) == 0;
      ASSERT_FALSE(job.Run(1, usual * noise(random) + (pauses ? 600 : 0))) << seed;
    }
    EXPECT_TRUE(job.Run(110, usual * 2)) << seed;
  }
}

TEST(DescribeSteps, GivesQuantilesSlowdownAndStall) {
  std::vector<double> seconds(195, 2);
  seconds.insert(seconds.end(), {6, 6, 6, 7, 9});
  const v1::StepTimes times = DescribeSteps(seconds, 20).value_or(v1::StepTimes());
  EXPECT_EQ(times.median_s(), 2);
  EXPECT_EQ(times.p99_s(), 6);
  EXPECT_EQ(times.slowdown(), 3);
  EXPECT_FALSE(times.stalled());
  EXPECT_TRUE(DescribeSteps(seconds, 21).value_or(v1::StepTimes()).stalled());
  EXPECT_FALSE(DescribeSteps({}, 100));
}

}  // namespace
}  // namespace npud
