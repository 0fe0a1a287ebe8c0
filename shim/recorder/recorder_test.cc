#include <gtest/gtest.h>
#include <sys/syscall.h>

#include <random>

#include "shim/recorder/history.h"
#include "shim/recorder/thread_probe.h"

namespace npud::shim {
namespace {

using ipc::Activity;

TEST(ActivityOf, TellsTheGilFromOtherLocksAndASleepFromASelect) {
  const auto of = [](int call, const char* argument) {
    return ActivityOf(std::to_string(call) + " " + argument + " 0x0", 0x1000);
  };
  EXPECT_EQ(ActivityOf("running\n", 0), Activity::kNative);
  EXPECT_EQ(ActivityOf("", 0), Activity::kUnknown);
  EXPECT_EQ(of(SYS_futex, "0x1040"), Activity::kGil);
  EXPECT_EQ(of(SYS_futex, "0xfff"), Activity::kLock);
  EXPECT_EQ(of(SYS_pselect6, "0x0"), Activity::kSleep);
  EXPECT_EQ(of(SYS_pselect6, "0x4"), Activity::kInput);
  EXPECT_EQ(of(-1, "0x7ffc"), Activity::kPaging);
}

TEST(ProcessMemory, ABadAddressIsAnError) {
  ProcessMemory memory(getpid());
  uintptr_t word = 42;
  EXPECT_EQ(memory.Read(reinterpret_cast<uintptr_t>(&word)), 42);
  EXPECT_FALSE(memory.Read(8, &word, sizeof word));
}

TEST(LineAt, GivesALineOrNoneForAnyTable) {
  std::mt19937 random(1);
  for (int i = 0; i < 20'000; ++i) {
    std::string table(random() % 24, '\0');
    for (char& byte : table) byte = static_cast<char>(random());
    EXPECT_GE(LineAt(LineFormat(1 + i % 3), table, static_cast<int>(random()), random() % 64), 0);
  }
}

struct RecordedJob {
  void Step(uint64_t us, std::span<const Frame> frames) {
    history.AddTime(us, {us}, false);
    history.AddSample(frames, ipc::Source::kSteppingThread, Activity::kPython, us);
    total_us += us;
    history.EndSteps(1, static_cast<int64_t>(total_us) * 1000);
    ++steps;
  }

  // Calls `visit` with each span and its samples, oldest first.
  void ForEachSpan(auto visit) const {
    const auto in_ring = [&](const ipc::Span& span) {
      std::vector<ipc::Sample> samples;
      for (uint64_t i = 0; i < span.sample_count; ++i)
        samples.push_back(record->samples[(span.first_sample + i) % ipc::Record::kSamples]);
      visit(span, samples);
    };
    for (const auto& coarse : std::span(record->coarse, record->header.coarse_count)) {
      visit(coarse.span, std::vector(coarse.samples, coarse.samples + coarse.span.sample_count));
    }
    for (uint64_t i = record->header.first_recent; i < record->header.end_recent; ++i)
      in_ring(record->recent[i % ipc::Record::kRecentSpans]);
    in_ring(record->header.open);
  }

  std::unique_ptr<ipc::Record> record = std::make_unique<ipc::Record>();
  History history{*record, 0};
  int64_t steps = 0;
  uint64_t total_us = 0;
};

TEST(History, LosesNoStepAndNoTimeAndKeepsTheWorstStepWithItsStack) {
  for (unsigned seed = 0; seed < 3; ++seed) {
    std::mt19937 random(seed);
    RecordedJob job;
    const Code usual{"forward", "model.py", 1};
    const Code stall{"renew", "lease.py", 2};
    for (int step = 0; step < 50'000; ++step) {
      // So many lines fill the table of stacks, more than once.
      const Frame frames[] = {{&usual, static_cast<int>(random() % 100'000)},
                              {&usual, static_cast<int>(random() % 1000)}};
      const Frame stalled[] = {{&stall, 7}};
      step == 1234 ? job.Step(30'000'000, stalled)
                   : job.Step((4000 << (2 * seed)) + random() % 9000, frames);
    }
    int64_t next_step = 0;
    uint64_t wall_us = 0;
    uint64_t sampled_us = 0;
    std::string worst;
    job.ForEachSpan([&](const ipc::Span& span, const std::vector<ipc::Sample>& samples) {
      EXPECT_EQ(span.first_step, next_step);
      EXPECT_EQ(span.counters[ipc::kCpuUs], span.wall_us);
      next_step += static_cast<int64_t>(span.steps);
      wall_us += span.wall_us;
      for (const ipc::Sample& sample : samples) sampled_us += sample.us;
      if (span.first_step == 1234 && span.steps == 1)
        worst = job.record->text + job.record->nodes[samples.at(0).stack].name;
    });
    EXPECT_EQ(next_step, job.steps);
    EXPECT_EQ(wall_us, job.total_us);
    EXPECT_EQ(sampled_us, job.total_us);
    EXPECT_EQ(worst, "renew") << seed;
  }
}

TEST(History, AStepOfHoursLeavesRoomForTheStepsBeforeIt) {
  RecordedJob job;
  const Code code{"evaluate", "train.py", 1};
  for (int step = 0; step < 100; ++step) job.Step(50'000, {});
  for (int i = 0; i < 40'000; ++i) {
    const Frame frames[] = {{&code, i % 5000}};
    job.history.AddSample(frames, ipc::Source::kSteppingThread, Activity::kNative, 10);
  }
  uint64_t sampled_us = 0;
  job.ForEachSpan([&](const ipc::Span&, const auto& samples) {
    for (const ipc::Sample& sample : samples) sampled_us += sample.us;
  });
  EXPECT_EQ(sampled_us, job.total_us + 400'000);
  EXPECT_EQ(job.record->header.first_recent, 0);
}

}  // namespace
}  // namespace npud::shim
