#include "daemon/system/time_limit.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <random>

namespace npud {
namespace {

// The limit is destroyed at every point of its thread's start.
void DestroyManyInTime() {
  std::mt19937 random(1);
  for (int i = 0; i < 10000; ++i) {
    const TimeLimit limit(std::chrono::hours(1), "too long");
    const auto end =
        std::chrono::steady_clock::now() + std::chrono::nanoseconds(random() % 100'000);
    while (std::chrono::steady_clock::now() < end) continue;
  }
  std::_Exit(0);
}

void OutlastOne() {
  const TimeLimit limit(std::chrono::seconds(0), "too long");
  pause();
}

TEST(TimeLimitDeathTest, EndsTheProcessOnlyIfItsTimeHasPassed) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(DestroyManyInTime(), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(OutlastOne(), testing::ExitedWithCode(1), "");
}

}  // namespace
}  // namespace npud
