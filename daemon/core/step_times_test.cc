#include "daemon/core/step_times.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <random>

namespace npud {
namespace {

std::optional<v1::StepTimes> Describe(const std::vector<double>& seconds, double since_s) {
  v1::Process process;
  process.set_seconds_since_step(since_s);
  return DescribeSteps({seconds.size(), seconds}, process);
}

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

TEST(SlowdownDetector, AnIntermittentSlowdownIsReportedUntilItEndsButNotInACapture) {
  WatchedJob job;
  job.Run(100, 1);
  for (int step = 0; step < 50; ++step) job.Run(1, step % 2 == 0 ? 1 : 3);
  const auto slowdown = job.detector.slowdown().value_or(SlowdownDetector::Slowdown());
  EXPECT_EQ(slowdown.steps, 50);
  EXPECT_EQ(slowdown.mean_seconds, 2);
  EXPECT_EQ(slowdown.baseline_seconds, 1);
  EXPECT_FALSE(job.Run(3, 3, true));
  EXPECT_TRUE(job.Run(1, 1));
  job.Run(40, 1);
  EXPECT_FALSE(job.detector.slowdown());
}

TEST(SlowdownDetector, AfterRelearningOnlyAFurtherSlowdownCounts) {
  WatchedJob job;
  job.Run(100, 1);
  EXPECT_TRUE(job.Run(5, 2));
  job.detector.Relearn();
  EXPECT_FALSE(job.Run(300, 2));
  EXPECT_TRUE(job.Run(5, 4));
}

constexpr unsigned kSeeds = 21;

// A job with noisy steps, under a rule with a factor of 1.5. Seeds go from 1 ms to 100 s a step.
class RandomJob {
 public:
  // A step's length as a multiple of the usual one. Steps count from 0 in each call of Run.
  using Shape = std::function<double(int step)>;

  explicit RandomJob(unsigned seed)
      : random_(seed), usual_(1e-3 * std::pow(1e5, seed / (kSeeds - 1.0))), noise_(Real(0, 0.15)) {}

  double Real(double low, double high) {
    return std::uniform_real_distribution(low, high)(random_);
  }
  int Int(int low, int high) { return std::uniform_int_distribution(low, high)(random_); }
  double Normal() { return std::normal_distribution()(random_); }

  void Run(int steps, const Shape& shape) {
    for (int step = 0; step < steps; ++step) {
      history_.seconds.push_back(usual_ * shape(step) * Real(1 - noise_, 1 + noise_));
      ++history_.count;
      now_ += history_.seconds.back();
      if (now_ >= next_poll_ || history_.count % 256 == 0) Poll();
      // Each look at the figure costs as much as 512 steps, so there are only a few.
      if (step < 800 && step % 23 == 0) Look();
    }
  }
  void RunSteadily(int steps) {
    Run(steps, [](int) { return 1; });
    EXPECT_EQ(firings_, 0);
    EXPECT_LT(figure_, 1.5);
  }

  int StepsIn(double seconds) const { return static_cast<int>(seconds / usual_); }
  double now() const { return now_; }
  int firings() const { return firings_; }
  double figure() const { return figure_; }  // The highest `slowdown` of DescribeSteps.

 private:
  const std::vector<double>& LatestSteps() {
    auto& seconds = history_.seconds;
    if (seconds.size() > 512) seconds.erase(seconds.begin(), seconds.end() - 512);
    return seconds;
  }
  void Poll() {
    next_poll_ = now_ + 0.5;
    LatestSteps();
    detector_.Observe(history_, false);
    if (!detector_.slowdown()) return;
    ++firings_;
    detector_.Relearn();
  }
  void Look() { figure_ = std::max(figure_, Describe(LatestSteps(), 0).value().slowdown()); }

  std::mt19937 random_;
  double usual_;
  double noise_;
  double now_ = 0;
  double next_poll_ = 0;
  SlowdownDetector detector_{1.5};
  StepReader::History history_;
  int firings_ = 0;
  double figure_ = 0;
};

using MakeShape = std::function<RandomJob::Shape(RandomJob&)>;

void ExpectHealthy(const MakeShape& make_shape) {
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    RandomJob job(seed);
    job.Run(std::max(1000, job.StepsIn(20)), make_shape(job));
    EXPECT_EQ(job.firings(), 0) << seed;
    EXPECT_LT(job.figure(), 1.5) << seed;
  }
}

// The shape starts after a steady time.
void ExpectSlow(const MakeShape& make_shape) {
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    RandomJob job(seed);
    job.RunSteadily(std::max(job.Int(200, 600), job.StepsIn(10)));
    job.Run(std::max(400, job.StepsIn(10)), make_shape(job));
    EXPECT_EQ(job.firings(), 1) << seed;
    EXPECT_GE(job.figure(), 1.5) << seed;
  }
}

RandomJob::Shape Runs(RandomJob& job, bool long_first) {
  const double ratio = job.Real(2, 10);
  return [&job, ratio, is_long = !long_first, left = 0](int) mutable {
    if (left == 0) {
      left = job.Int(20, 99);
      is_long = !is_long;
    }
    --left;
    return is_long ? ratio : 1;
  };
}

TEST(SlowJob, SlowsDownOverThreeMinutes) {
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    RandomJob job(seed);
    job.RunSteadily(std::max(60, job.StepsIn(30)));
    const double start = job.now();
    job.Run(job.StepsIn(110) + 40,
            [&](int) { return 1 + 1.6 * std::min(1.0, (job.now() - start) / 180); });
    EXPECT_GE(job.firings(), 1) << seed;
    if (job.StepsIn(180) < 512) {
      EXPECT_GE(job.figure(), 1.5) << seed;
    }
  }
}

TEST(SlowJob, EveryOtherStepIsThreeTimesAsLong) {
  ExpectSlow([](RandomJob&) { return [](int step) { return step % 2 == 0 ? 3 : 1; }; });
}

TEST(SlowJob, OneStepInFourHoldsAWait) {
  ExpectSlow([](RandomJob& job) {
    return [wait = 4 * job.Real(0.6, 3)](int step) { return step % 4 == 0 ? 1 + wait : 1; };
  });
}

TEST(SlowJob, CollectsGarbageOnRandomSteps) {
  ExpectSlow([](RandomJob& job) {
    return [&job, share = job.Real(0.05, 0.5)](int) {
      return job.Real(0, 1) < share ? 1 + 2 / share : 1;
    };
  });
}

TEST(SlowJob, HasUnevenStepsThatAllBecomeLonger) {
  const auto sawtooth = [](int step) { return 10 - 9 * (step % 50) / 49.0; };
  const auto runs_ahead = [](int step) { return step % 10 == 9 ? 10 : 0.01; };
  for (const RandomJob::Shape& shape : {RandomJob::Shape(sawtooth), RandomJob::Shape(runs_ahead)}) {
    for (unsigned seed = 0; seed < kSeeds; ++seed) {
      RandomJob job(seed);
      job.Run(500, shape);
      job.Run(std::max(300, job.StepsIn(3)), [&](int step) { return 3 * shape(step); });
      EXPECT_EQ(job.firings(), 1) << seed;
      EXPECT_GE(job.figure(), 1.5) << seed;
    }
  }
}

TEST(HealthyJob, GroupsBatchesByLength) {
  ExpectHealthy([](RandomJob& job) {
    return [size = job.Int(40, 60), ratio = job.Real(1.5, 10)](int step) {
      return ratio - (ratio - 1) * (step % size) / (size - 1);
    };
  });
  // As Hugging Face does: 50 batches of 8 samples, and a batch costs as much as its longest.
  ExpectHealthy([](RandomJob& job) {
    return
        [&job, width = job.Real(0.2, 0.8), lengths = std::vector<double>(400)](int step) mutable {
          if (step % 50 == 0) {
            for (double& each : lengths)
              each = std::clamp(std::exp(width * job.Normal()), 0.4, 4.0);
            std::ranges::sort(lengths, std::greater());
          }
          return lengths[step % 50 * size_t{8}];
        };
  });
}

TEST(HealthyJob, HasTwoStepLengths) {
  ExpectHealthy([](RandomJob& job) {
    return [ratio = job.Real(2, 10)](int step) { return step % 2 == 0 ? 1 : ratio; };
  });
  ExpectHealthy([](RandomJob& job) {
    return [&job, ratio = job.Real(2, 10), share = job.Real(0.05, 0.95)](int) {
      return job.Real(0, 1) < share ? ratio : 1;
    };
  });
  ExpectHealthy([](RandomJob& job) { return Runs(job, /*long_first=*/true); });
}

// Nothing tells the first run of long steps from a sudden slowdown.
TEST(HealthyJob, ThatStartsWithARunOfShortStepsFiresAtMostOnce) {
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    RandomJob job(seed);
    job.Run(std::max(2000, job.StepsIn(20)), Runs(job, /*long_first=*/false));
    EXPECT_LE(job.firings(), 1) << seed;
  }
}

TEST(HealthyJob, RunsAheadOfItsDevice) {
  ExpectHealthy([](RandomJob&) { return [](int step) { return step % 10 == 9 ? 10 : 0.01; }; });
}

TEST(HealthyJob, SavesCheckpointsAndEvaluates) {
  ExpectHealthy([](RandomJob& job) {
    return [saves = job.Int(10, 300), evaluates = job.Int(20, 500),
            pause = job.Real(5, 500)](int step) {
      return 1 + ((step + 1) % saves == 0 ? pause : 0) +
             ((step + 1) % evaluates == 0 ? 3 * pause : 0);
    };
  });
}

TEST(HealthyJob, WarmsUpAndStallsOnce) {
  ExpectHealthy([](RandomJob& job) {
    return [warm_up = job.Int(1, 60), ratio = job.Real(2, 50), stall = job.Int(20, 900)](int step) {
      return step == stall ? 1e4 : step < warm_up ? ratio : 1;
    };
  });
}

TEST(DescribeSteps, GivesQuantilesSlowdownAndStall) {
  std::vector<double> seconds(195, 2);
  seconds.insert(seconds.end(), {6, 6, 6, 7, 9});
  const v1::StepTimes times = Describe(seconds, 20).value_or(v1::StepTimes());
  EXPECT_EQ(times.median_s(), 2);
  EXPECT_EQ(times.p99_s(), 6);
  EXPECT_EQ(times.slowdown(), 3);
  EXPECT_FALSE(times.stalled());
  EXPECT_TRUE(Describe(seconds, 21).value_or(v1::StepTimes()).stalled());
  EXPECT_FALSE(Describe({}, 100));
}

}  // namespace
}  // namespace npud
