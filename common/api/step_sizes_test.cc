#include "common/api/step_sizes.h"

#include <gtest/gtest.h>

#include <random>

namespace npud {
namespace {

TEST(UsualSeconds, NoSizeMakesAStepSlowButAStallDoes) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    const auto between = [&](double least, double most) {
      return std::uniform_real_distribution(least, most)(random);
    };
    const double fixed = between(1e-3, 2e-2);
    const double per_token = between(1e-5, 1e-3);
    const double per_attended = between(0, 1e-6);
    const bool runs_ahead = seed % 2 == 0;
    std::vector<StepSize> sizes;
    std::vector<double> seconds;
    double earlier_cost = fixed;
    for (int request = 0; request < 40; ++request) {
      const double prompt = std::round(between(4, 10 + 100 * request));
      for (int step = 0; step < 12; ++step) {
        const StepSize size =
            step == 0 ? StepSize{prompt, 0, prompt * prompt} : StepSize{0, 1, prompt + step};
        const double cost = fixed * (step == 0 ? 5 : 1) +
                            per_token * (size.prefill_tokens + size.decode_tokens) +
                            per_attended * size.attended_tokens;
        sizes.push_back(size);
        seconds.push_back((runs_ahead ? std::exchange(earlier_cost, cost) : cost) *
                          between(0.9, 1.1));
      }
    }
    constexpr size_t kStalled = 245;
    seconds[kStalled] += 1;
    const std::vector<double> usual = UsualSeconds(sizes, seconds);
    for (size_t i = 1; i < usual.size(); ++i) {
      EXPECT_EQ(usual[i] > 0 && seconds[i] > 1.5 * usual[i], i == kStalled) << seed << " " << i;
    }
  }
}

TEST(UsualSeconds, AFirstPrefillIsNotJudgedByDecodes) {
  const std::vector<StepSize> sizes = {{0, 1, 9}, {0, 1, 9}, {0, 1, 9}, {500, 0, 250'000}};
  EXPECT_EQ(UsualSeconds(sizes, std::vector{0.01, 0.01, 0.01}),
            std::vector<double>({0.01, 0.01, 0.01, 0}));
}

}  // namespace
}  // namespace npud
