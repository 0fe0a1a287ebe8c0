#include "shim/native/budget.h"

#include <gmock/gmock.h>
#include <sys/wait.h>

#include <random>

#include "shim/native/claims.h"
#include "tests/helpers/temp_folder.h"

namespace npud::shim {
namespace {

using testing::HasSubstr;

constexpr int64_t kMb = 1 << 20;

TEST(Budget, EndsInsideWhatIsFreeAndNeverBelowHalfOfIt) {
  std::mt19937 random(4);
  for (int round = 0; round < 300; ++round) {
    const int64_t free = kMemoryToBeginBytes + static_cast<int64_t>(random() % 100'000) * kMb;
    const auto ranks = static_cast<int64_t>(1 + random() % 16);
    const auto events_a_ms = static_cast<int64_t>(100 + random() % 3000);
    Budget budget({});
    Demand memory{free, 0, ranks};
    for (int64_t events = 0;;) {
      const StopCost cost = EstimateStop({.events = {.python_calls = events}}, 1);
      memory.needed_bytes = cost.memory_bytes * ranks;
      const auto rest = budget.Check({.cost = cost, .memory = {memory}});
      if (!rest.ok()) break;
      events += events_a_ms * rest->count();
    }
    const int64_t reserve = std::max(kMemoryToBeginBytes / 2, free / 10);
    ASSERT_LT(memory.needed_bytes, free) << round;
    ASSERT_GT(memory.needed_bytes, (free - reserve) / 2) << round;
  }
}

TEST(Budget, KeepsTheRoomThatACheckpointHasOnceTaken) {
  Budget budget({});
  const auto check = [&](int64_t free_mb, int64_t needed_mb) {
    return budget.Check({.disk = Demand{free_mb * kMb, needed_mb * kMb, 4}}).error();
  };
  EXPECT_EQ(check(1000, 300), "");
  EXPECT_EQ(check(600, 10), "");
  EXPECT_THAT(check(1000, 300), HasSubstr("the traces of 4 ranks needs about 300 MB"));
  EXPECT_TRUE(budget.fits_disk());
  check(1000, 590);
  EXPECT_FALSE(budget.fits_disk());
}

TEST(Budget, SaysWhenMemoryHasShrunkBelowWhatTheStopNeeds) {
  Budget budget({});
  for (const auto& [free_mb, fits] :
       {std::pair(900, true), {300, true}, {200, false}, {300, true}}) {
    EXPECT_EQ(budget.Check({.memory = {{free_mb * kMb, 200 * kMb}}}).ok(), free_mb == 900);
    EXPECT_EQ(budget.fits_memory(), fits) << free_mb;
  }
}

TEST(Budget, TheStorageLimitCountsOnlyWhatWasRecorded) {
  Budget budget({.storage_bytes = 10 * kMb});
  const auto check = [&](const Recorded& recorded) {
    return budget.Check({.cost = EstimateStop(recorded, 1)}).error();
  };
  EXPECT_EQ(check({.written_bytes = 9 * kMb, .grown_bytes = 300 * kMb}), "");
  EXPECT_THAT(check({.written_bytes = 10 * kMb}), HasSubstr("--storage-limit of 10 MB"));
  EXPECT_THAT(check({.events = {.operators = 40'000}}), HasSubstr("--storage-limit"));
}

TEST(Budget, TheStartCountsTowardsThePauseButLeavesSomeOfIt) {
  Budget budget({.pause_s = 1});
  const auto check = [&](double paused_s, double stop_s) {
    return budget.Check({.cost = {.stop_s = stop_s}, .paused_s = paused_s}).error();
  };
  EXPECT_EQ(check(0, 0.9) + check(5, 0.2), "");
  EXPECT_THAT(check(0.2, 0.9), HasSubstr("--max-pause of 1000 ms"));
}

TEST(Claims, AddUpAcrossProcessesAndEndWithThem) {
  const TempFolder folder;
  int ready[2];
  ASSERT_EQ(pipe(ready), 0);
  std::vector<pid_t> children;
  for (const int64_t megabytes : {10, 200, 3000}) {
    children.push_back(fork());
    if (children.back() == 0) {
      Claims claims({folder.path()});
      claims.Claim(7, 9999 * kMb);
      claims.Claim(7, megabytes * kMb);
      claims.Claim(8, kMb);
      _exit(write(ready[1], "", 1) + static_cast<int>(sleep(60)));
    }
    char byte = 0;
    ASSERT_EQ(read(ready[0], &byte, 1), 1);
  }
  Claims claims({"/no/such/folder", folder.path()});
  EXPECT_EQ(claims.Claim(7, 5 * kMb).bytes, 3210 * kMb);
  EXPECT_EQ(claims.Claim(8, 0).count, 3);
  for (const pid_t child : children) {
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  }
  EXPECT_EQ(claims.Claim(7, 0).count, 0);
}

}  // namespace
}  // namespace npud::shim
