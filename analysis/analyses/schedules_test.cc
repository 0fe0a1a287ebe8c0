// Properties of the time model and of the verdict, over generated schedules.
#include <gmock/gmock.h>

#include <random>

#include "analysis/analyses/verdict.h"
#include "analysis/model/communication_names.h"

namespace npud::analysis {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr Ns kMs = 1'000'000;

// Ranks in lockstep on GPUs. Each step is a prefetch, some kernels and a collective.
struct Schedule {
  int ranks = 4;
  int steps = 12;
  int steps_ahead = 0;  // How far a host may be ahead of its device.
  std::function<Ns(int rank, int step)> extra_computing = [](int, int) { return 0; };
  const char* collective = "ncclDevKernel_AllReduce";

  std::vector<Profile> Run(std::mt19937& random) const {
    std::vector<Profile> profiles(ranks);
    std::vector<Ns> ends = {kMs};  // When each step's collective ended.
    std::vector<Ns> host(ranks, kMs);
    for (int step = 0; step < steps; ++step) {
      std::vector<Ns> ready(ranks, ends.back());
      const auto add = [&](int rank, Kind kind, const char* name, Ns start, Ns end, Ns launched) {
        Profile& profile = profiles[rank];
        profile.on_device.push_back({start, end, launched, profile.names.Intern(name), 0, kNoStep,
                                     static_cast<uint16_t>(kind == Kind::kCopy), kind});
      };
      for (int rank = 0; rank < ranks; ++rank) {
        add(rank, Kind::kCopy, "Memcpy", host[rank] + 1, host[rank] + kMs / 2, host[rank] + 1);
        for (int kernel = 0; kernel < 10; ++kernel) {
          const Ns start =
              std::max(ready[rank], host[rank] + 10) + static_cast<Ns>(random() % 20'000);
          ready[rank] = start + 8 * kMs + (kernel == 3 ? extra_computing(rank, step) : 0);
          add(rank, Kind::kKernel, "gemm", start, ready[rank], host[rank] + 10);
        }
      }
      ends.push_back(std::ranges::max(ready) + 5 * kMs);
      for (int rank = 0; rank < ranks; ++rank) {
        add(rank, Kind::kKernel, collective, ready[rank], ends.back(), host[rank] + 20);
        const Ns leaves = std::max(host[rank] + kMs, ends[std::max(step + 1 - steps_ahead, 0)]);
        profiles[rank].steps.push_back({step, std::exchange(host[rank], leaves), leaves});
      }
    }
    for (int rank = 0; rank < ranks; ++rank) {
      profiles[rank].rank = rank;
      profiles[rank].platform = Platform::kGpu;
      profiles[rank].Finish();
    }
    return profiles;
  }

  Verdict Judge(unsigned seed) const {
    std::mt19937 random(seed);
    std::vector<RankSteps> all;
    for (Profile& profile : Run(random)) all.push_back(TakeSteps(profile));
    return analysis::Judge(all, {});
  }
};

TEST(Schedules, StepsNeverOverlapAndTheirPartsAddUpToTheWhole) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    Schedule schedule{.ranks = 2, .steps_ahead = static_cast<int>(seed % 4)};
    schedule.extra_computing = [&](int, int) { return static_cast<Ns>(random() % 50) * kMs; };
    for (Profile& profile : schedule.Run(random)) {
      const std::vector<StepWindow> windows = StepWindows(profile);
      ASSERT_EQ(windows.size(), schedule.steps);
      for (size_t i = 1; i < windows.size(); ++i) ASSERT_EQ(windows[i].start, windows[i - 1].end);
      double computing_us = 0;
      Ns last = 0;
      for (const Span& span : profile.on_device) {
        computing_us += span.kind == Kind::kKernel ? span.us() : 0;
        last = std::max(last, span.end);
      }
      const RankSteps rank = TakeSteps(profile);
      EXPECT_NEAR(rank.Sum(&StepTimes::computing), computing_us, 0.01) << seed;
      EXPECT_NEAR(rank.total_us(), ToMicroseconds(last - kMs), 0.01) << seed;
      EXPECT_LT(rank.Sum(&StepTimes::free), 0.01 * rank.total_us()) << seed;
    }
  }
}

TEST(Schedules, AnInjectedStragglerIsFoundAndPriced) {
  constexpr const char* kCollectives[] = {"ncclDevKernel_AllReduce",
                                          "void sglang::cross_device_reduce_1stage<__half, 8>(int)",
                                          "void deep_ep::internode_ll::combine<8, 7168>(void*)"};
  for (unsigned seed = 0; seed < 60; ++seed) {
    Schedule schedule{.ranks = 2 + static_cast<int>(seed % 7),
                      .steps_ahead = static_cast<int>(seed % 4),
                      .collective = kCollectives[seed % 3]};
    const Verdict healthy = schedule.Judge(seed);
    EXPECT_TRUE(healthy.ranks.empty() && healthy.slow_steps.empty()) << seed;
    const int late = static_cast<int>(seed) % schedule.ranks;
    const int when = static_cast<int>(seed) % schedule.steps;
    schedule.extra_computing = [&](int rank, int step) {
      return rank == late && step == when ? 90 * kMs : 0;
    };
    const Verdict verdict = schedule.Judge(seed);
    ASSERT_EQ(verdict.slow_steps.size(), 1) << seed;
    EXPECT_EQ(std::pair(verdict.slow_steps[0].step, verdict.slow_steps[0].rank),
              std::pair(when, int64_t{late}));
    EXPECT_NEAR(verdict.slow_steps[0].lost_us, 90'000, 300);
    EXPECT_THAT(verdict.stragglers.at(0).ranks, ElementsAre(late));
  }
}

TEST(Schedules, APeriodicAndAMovingStragglerAreToldApart) {
  Schedule schedule;
  schedule.extra_computing = [](int rank, int step) {
    return rank == 0 && step % 4 == 1 ? 60 * kMs : 0;
  };
  EXPECT_THAT(schedule.Judge(1).stragglers.at(0).evidence,
              HasSubstr("rank 0 is late every 4 steps"));
  schedule.extra_computing = [](int rank, int step) { return rank == step % 4 ? 30 * kMs : 0; };
  schedule.collective = "deep_ep::intranode::dispatch";
  const Verdict verdict = schedule.Judge(1);
  EXPECT_TRUE(verdict.ranks.empty());
  EXPECT_EQ(verdict.stragglers.at(0).cause, why::Cause::kImbalance);
  EXPECT_THAT(verdict.stragglers.at(0).evidence, HasSubstr("experts"));
}

TEST(IsCommunication, GoesByTheKernelsOwnName) {
  for (const char* name :
       {"void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(char*)",
        "void vllm::cross_device_reduce_2stage<half, 4>(vllm::RankData*)",
        "void dpsk::ep::internode::combine<false, 8>(int4*)",
        "aclnnMatmulAllReduce_MatmulAllReduce",
        "aclnnMoeDistributeCombineV2_MoeDistributeCombineV2"})
    EXPECT_TRUE(IsCommunication(name)) << name;
  for (const char* name :
       {"triton_poi_fused_all_reduce_wait_tensor_0", "deep_ep::layout::get_dispatch_layout",
        "void at::native::reduce_kernel<512>(AllReduceParams)", "flash_fwd_mla_combine_kernel",
        "my_exchange"})
    EXPECT_FALSE(IsCommunication(name, {"", "_"})) << name;
  EXPECT_TRUE(IsCommunication("my_exchange", {"MyExchange"}));
}

}  // namespace
}  // namespace npud::analysis
