#include "analysis/why/why.h"

#include <gmock/gmock.h>

#include <csignal>
#include <random>

#include "tests/helpers/simulated_job.h"

namespace npud::why {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Why, HealthyJobsHaveNoFinding) {
  const std::function<double(int)> lengths[] = {
      [](int) { return 0.1; },
      [](int step) { return step % 2 == 0 ? 0.05 : 0.2; },
      [](int step) { return 0.3 - 0.005 * (step % 50); },
      [](int step) { return step % 40 == 39 ? 3 : 0.1; },
      [](int step) { return step < 15 ? 1 : 0.1; },
      [](int step) { return step / 30 % 2 == 0 ? 0.05 : 0.15; }};
  for (unsigned seed = 0; seed < 40; ++seed) {
    const Work work = [&](int, int step) { return std::vector{Forward(lengths[seed % 6](step))}; };
    EXPECT_EQ(Verdict(SimulatedJob(1 << (seed % 4), seed, 150 + 3 * seed, work).Explain()),
              "healthy")
        << seed;
  }
}

TEST(Why, ALossThatIsNoFindingIsNotDenied) {
  const Work all_slightly = [](int, int step) {
    return std::vector{Forward(step < 300 ? 0.1 : 0.118)};
  };
  const Work over = [](int, int step) { return std::vector{Forward(step / 100 == 3 ? 0.3 : 0.1)}; };
  const Work one_slightly = [](int rank, int) {
    return std::vector{Phase{kLoading, v1::ACTIVITY_PYTHON, rank == 1 ? 0.012 : 0}, Forward(0.1)};
  };
  for (const Work& work : {all_slightly, over, one_slightly}) {
    const Answer answer = SimulatedJob(4, 0, 600, work).Explain();
    EXPECT_EQ(Verdict(answer), "healthy");
    EXPECT_THAT(answer.headline, HasSubstr("some time was lost"));
  }
  EXPECT_THAT(SimulatedJob(4, 0, 600, kSteady).Explain().headline,
              HasSubstr("has not slowed down"));
}

TEST(Why, FindsTheLateRankAndWhatItCost) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    const int ranks = 2 << (seed % 3);
    const int late = static_cast<int>(seed) % ranks;
    const int start = seed % 5 == 0 ? 0 : 40 + static_cast<int>(seed);
    const int every = 1 + static_cast<int>(seed) % 4;
    const Work work = [&](int rank, int step) {
      const bool is_slow = rank == late && step >= start && step % every == 0;
      return std::vector{Phase{kLoading, v1::ACTIVITY_PYTHON, is_slow ? 0.06 * every : 0.002},
                         Forward(0.1)};
    };
    const Answer answer = SimulatedJob(ranks, seed, 200, work).Explain();
    ASSERT_EQ(Verdict(answer), "slow data_loader { " + std::to_string(late) + " }") << seed;
    EXPECT_NEAR(answer.findings[0].lost_s, 0.06 * (200 - start), 2) << seed;
  }
}

TEST(Why, ASlowdownThatHasJustBegunStartsAtItsFirstSlowStep) {
  for (int start = 188; start <= 197; ++start) {
    const Work work = [&](int rank, int step) {
      const double extra_s = rank == 1 && step >= start ? 0.3 : 0;
      return std::vector{Phase{kTokenize, v1::ACTIVITY_PYTHON, extra_s}, Forward(0.1)};
    };
    const Answer answer = SimulatedJob(4, start, 200, work).Explain();
    ASSERT_EQ(Verdict(answer), "slow host_code { 1 }") << start;
    EXPECT_THAT(answer.findings[0].steps, ElementsAre(StepRange{start, 200}));
  }
}

TEST(Why, ARankThatWasAlwaysLateHasOneFindingFromTheStart) {
  const auto always_late = [](const std::function<double(int)>& noise) {
    return SimulatedJob(2, 0, 200,
                        [&](int rank, int step) {
                          return std::vector{
                              Phase{kTokenize, v1::ACTIVITY_PYTHON, rank * 0.1 * noise(step)},
                              Forward(0.1)};
                        })
        .Explain();
  };
  for (const Answer& answer : {always_late([](int step) { return step < 70 ? 1.3 : 1; }),
                               always_late([](int step) { return step > 130 ? 1.8 : 1; })}) {
    ASSERT_EQ(Verdict(answer), "slow host_code { 1 }");
    EXPECT_THAT(answer.findings[0].steps, ElementsAre(StepRange{3, 200}));
  }
}

TEST(Why, RanksThatAreLateInDifferentFunctionsEachGetTheirOwnLine) {
  const Work work = [](int rank, int step) {
    const double extra_s = step >= 100 && (rank == 3 || rank == 6) ? 0.2 : 0;
    return std::vector{Phase{rank == 3 ? kTokenize : kItem, v1::ACTIVITY_SLEEP, extra_s},
                       Forward(0.1)};
  };
  const Answer answer = SimulatedJob(8, 0, 200, work).Explain();
  ASSERT_EQ(answer.findings.size(), 2);
  for (const Finding& finding : answer.findings) {
    ASSERT_THAT(finding.ranks, ElementsAre(testing::AnyOf(3, 6)));
    EXPECT_THAT(finding.where.at(0), HasSubstr(finding.ranks[0] == 3 ? "tokenize" : "report"));
  }
}

TEST(Why, RanksAtTheirUsualBarrierAreNotBlamedWhenARankIsOutOfSight) {
  SimulatedJob job(4, 0, 50, kSteady, [](int) { return 0.05; }, {kBarrier, v1::ACTIVITY_LOCK});
  for (int rank = 0; rank < 4; ++rank) job.Hang(rank, kBarrier, v1::ACTIVITY_LOCK);
  job.records.pop_back();
  const Answer answer = job.Explain();
  EXPECT_EQ(Verdict(answer), "hung unknown {}");
  EXPECT_THAT(answer.findings.at(0).evidence, HasSubstr("may be waiting for rank 3"));
}

TEST(Why, AMomentOfSlowerOperatorsAccusesNoRank) {
  const Work work = [](int rank, int step) {
    return std::vector{Forward(rank == 1 && step / 10 == 15 ? 0.16 : 0.1)};
  };
  EXPECT_EQ(Verdict(SimulatedJob(2, 0, 200, work).Explain()), "healthy");
}

TEST(Why, PicklingForACollectiveIsWorkAndNotTheNetwork) {
  const Work work = [](int, int step) {
    return std::vector{Phase{kPickle, v1::ACTIVITY_PYTHON, step >= 100 ? 0.1 : 0}, Forward(0.1)};
  };
  EXPECT_EQ(Verdict(SimulatedJob(2, 0, 200, work).Explain()), "slow host_code {}");
}

TEST(Why, APauseThatIsNoHangYetIsInTheHeadline) {
  SimulatedJob job(2, 0, 50, kSteady);
  job.Hang(0, kAllReduce, v1::ACTIVITY_LOCK);
  job.Hang(1, kTokenize, v1::ACTIVITY_PYTHON);
  for (v1::Record& record : job.records) record.mutable_process()->set_seconds_since_step(4);
  EXPECT_THAT(job.Explain().headline, HasSubstr("no step for 4.0 s, and rank 1 is in tokenize"));
}

TEST(Why, AnEvaluationThatIsNearlyAllOneLayerIsNoHang) {
  SimulatedJob job(2, 0, 50, kSteady);
  for (int rank = 0; rank < 2; ++rank) {
    job.Hang(rank, kLayer, v1::ACTIVITY_NATIVE);
    job.records[rank].mutable_latest()->set_unchanged_s(0.5);
    v1::Record::Span& open = *job.records[rank].mutable_open();
    open.set_wall_us(12'000'000);
    for (const int place : {kLayer, kAllReduce, kTokenize}) {
      for (const int number :
           {place, int{v1::ACTIVITY_NATIVE}, 1, place == kLayer ? 11'000'000 : 500'000})
        open.add_samples(number);
    }
  }
  EXPECT_EQ(Verdict(job.Explain()), "idle");
}

// Its steps begin on entry, so the phases at kItem are idle time.
SimulatedJob WithIdleTime(int ranks, const Work& work) {
  SimulatedJob job(ranks, 0, 200, work);
  for (int rank = 0; rank < ranks; ++rank) {
    job.records[rank].mutable_process()->set_idle(true);
    for (v1::Record::Span& span : *job.records[rank].mutable_spans()) {
      for (int at = 0; at < span.samples_size(); at += 4) {
        if (span.samples(at) != kItem) continue;
        span.set_samples(at + 1, span.samples(at + 1) + int64_t{16} * v1::SOURCE_IDLE);
        span.set_idle_us(
            std::llround(work(rank, static_cast<int>(span.first_step()))[0].seconds * 1e6));
      }
    }
  }
  return job;
}

TEST(Why, AWaitForWorkIsNoLossButARankThatBeginsAfterItsPeersIsLate) {
  const auto idle = [](double seconds) {
    return std::vector{Phase{kItem, v1::ACTIVITY_SLEEP, seconds}, Forward(0.1)};
  };
  EXPECT_EQ(
      Verdict(
          WithIdleTime(2, [&](int, int step) { return idle(step >= 100 ? 0.1 : 0); }).Explain()),
      "healthy");
  EXPECT_EQ(
      Verdict(WithIdleTime(
                  2, [&](int rank, int step) { return idle(rank == 1 && step >= 100 ? 0.1 : 0); })
                  .Explain()),
      "slow host_code { 1 }");
}

TEST(Why, ASleepIsAHangOnlyInsideARequest) {
  SimulatedJob job(1, 0, 60, kSteady);
  job.Hang(0, kTokenize, v1::ACTIVITY_SLEEP);
  EXPECT_EQ(Verdict(job.Explain()), "idle");
  for (v1::Record::Span& span : *job.records[0].mutable_spans()) span.set_idle_us(1000);
  job.records[0].mutable_process()->set_idle(false);
  job.records[0].mutable_process()->set_seconds_at_work(12);
  EXPECT_EQ(Verdict(job.Explain()), "hung rank_stopped {}");
}

TEST(Why, ALoneProcessOnTheCpuThatWaitsIsItsOwnCause) {
  const auto wait_s = [](int step) { return step == 40 ? 20 : 0.005; };
  EXPECT_EQ(Verdict(SimulatedJob(1, 0, 60, kSteady, wait_s, {kItem, v1::ACTIVITY_LOCK}).Explain()),
            "slow host_code {}");
}

TEST(Why, AnEnginesStepIsSlowOnlyForItsSize) {
  const auto tokens = [](int step) { return step < 100 ? 10 : 200; };
  const auto engine = [&](double stall_s) {
    SimulatedJob job(1, 0, 200, [&](int, int step) {
      return std::vector{Forward(0.01 * tokens(step)),
                         Phase{kTokenize, v1::ACTIVITY_SLEEP, step == 50 ? stall_s : 0}};
    });
    for (v1::Record::Span& span : *job.records[0].mutable_spans()) {
      span.set_prefill_tokens(tokens(static_cast<int>(span.first_step())));
      span.set_attended_tokens(span.prefill_tokens());
    }
    return job.Explain();
  };
  EXPECT_EQ(Verdict(engine(0)), "healthy");
  ASSERT_EQ(Verdict(engine(1)), "slow host_code {}");
  EXPECT_THAT(engine(1).findings[0].evidence,
              HasSubstr("It had 10 tokens of 1 request in prefill"));
}

TEST(Why, OfTwoRanksThatWaitTheOneInALockOfItsOwnIsStuck) {
  SimulatedJob job(2, 0, 50, kSteady);
  job.Hang(0, kAllReduce, v1::ACTIVITY_LOCK);
  job.Hang(1, kTokenize, v1::ACTIVITY_LOCK);
  job.records[0].mutable_process()->set_step(51);
  EXPECT_EQ(Verdict(job.Explain()), "hung rank_stopped { 1 }");
}

TEST(Why, OneStallIsFoundAfterItIsOver) {
  const Answer answer =
      SimulatedJob(4, 0, 2000, [](int rank, int step) {
        return std::vector{Phase{kTokenize, v1::ACTIVITY_SLEEP, rank == 1 && step == 77 ? 3.0 : 0},
                           Forward(0.1)};
      }).Explain();
  ASSERT_EQ(Verdict(answer), "slow host_code { 1 }");
  EXPECT_THAT(answer.findings[0].steps, ElementsAre(StepRange{77, 78}));
  EXPECT_THAT(answer.findings[0].where,
              ElementsAre("tokenize (train.py:1)", "<module> (train.py:1)"));
}

TEST(Why, RanksThatTakeTurnsAreAnImbalanceAndALongerWaitOfAllIsTheNetwork) {
  for (unsigned seed = 0; seed < 10; ++seed) {
    const int start = seed % 2 == 0 ? 0 : 60;
    const Work turns = [&](int rank, int step) {
      return std::vector{Forward(step >= start && step % 4 == rank ? 0.25 : 0.1)};
    };
    EXPECT_EQ(Verdict(SimulatedJob(4, seed, 160, turns).Explain()), "slow imbalance {}") << seed;
    EXPECT_EQ(Verdict(SimulatedJob(4, seed, 160, kSteady,
                                   [](int step) { return step < 60 ? 0.005 : 0.1; })
                          .Explain()),
              "slow network {}")
        << seed;
  }
}

TEST(Why, AHostThatSpinsOnItsDeviceIsNeverBlamed) {
  const Phase spin{kItem, v1::ACTIVITY_NATIVE};
  const auto on_accelerator = [](SimulatedJob job) {
    for (v1::Record& record : job.records) record.set_accelerator(true);
    return job.Explain();
  };
  // Three of four are late, so no majority helps.
  const Work late_hosts = [](int rank, int step) {
    return std::vector{Phase{kTokenize, v1::ACTIVITY_PYTHON, rank > 0 && step >= 60 ? 0.2 : 0.02}};
  };
  EXPECT_EQ(Verdict(on_accelerator({4, 0, 160, late_hosts, [](int) { return 0.05; }, spin})),
            "slow host_code { 1, 2, 3 }");
  const Work quick_hosts = [](int, int) {
    return std::vector{Phase{kTokenize, v1::ACTIVITY_PYTHON, 0.02}};
  };
  const Answer answer = on_accelerator(
      {4, 0, 160, quick_hosts, [](int step) { return step < 60 ? 0.05 : 0.2; }, spin});
  ASSERT_EQ(Verdict(answer), "slow unknown {}");
  EXPECT_THAT(answer.findings[0].evidence, HasSubstr("the hosts are not the cause"));
}

TEST(Why, NativeWorkOnOneHostOfAnAcceleratorIsPointedOutButNotBlamed) {
  const Work work = [](int rank, int step) {
    return std::vector{Phase{kTokenize, v1::ACTIVITY_NATIVE, rank == 2 && step >= 60 ? 0.2 : 0}};
  };
  SimulatedJob job(4, 0, 160, work, [](int) { return 0.1; }, {kItem, v1::ACTIVITY_NATIVE});
  for (v1::Record& record : job.records) record.set_accelerator(true);
  ASSERT_EQ(Verdict(job.Explain()), "slow unknown {}");
  EXPECT_THAT(job.Explain().findings[0].evidence,
              HasSubstr("Rank 2 spends that time in native code in tokenize"));
}

TEST(Why, EvaluationsOnAnAcceleratorAreNoFaultThoughOnlyOneIsLongEnoughForAStall) {
  const auto verdict = [](double second_s) {
    const auto waits = [=](int step) { return step == 40 ? 1 : step == 80 ? second_s : 0.1; };
    SimulatedJob job(4, 0, 160, [](int, int) { return std::vector<Phase>{}; }, waits,
                     {kItem, v1::ACTIVITY_NATIVE});
    for (v1::Record& record : job.records) record.set_accelerator(true);
    return Verdict(job.Explain());
  };
  EXPECT_EQ(verdict(0.8), "healthy");
  EXPECT_EQ(verdict(0.1), "slow unknown {}");
}

TEST(Why, ALongEvaluationOnAnAcceleratorIsNoHang) {
  SimulatedJob job(2, 0, 50, kSteady);
  for (int rank = 0; rank < 2; ++rank) {
    job.Hang(rank, kItem, v1::ACTIVITY_NATIVE);
    job.records[rank].set_accelerator(true);
    v1::Record::Span& open = *job.records[rank].mutable_open();
    open.set_wall_us(12'000'000);
    for (const int place : {kItem, kForward, kTokenize}) {
      for (const int number :
           {place, int{v1::ACTIVITY_NATIVE}, 1, place == kItem ? 11'000'000 : 500'000})
        open.add_samples(number);
    }
  }
  EXPECT_EQ(Verdict(job.Explain()), "hung unknown {}");
  for (v1::Record& record : job.records) record.mutable_latest()->set_unchanged_s(0.5);
  EXPECT_EQ(Verdict(job.Explain()), "idle");
}

TEST(Why, ARankOutOfSightIsNamedAndTheNetworkIsNotBlamed) {
  SimulatedJob job(4, 0, 160, [](int rank, int step) {
    return std::vector{Forward(rank == 3 && step >= 60 ? 0.2 : 0.1)};
  });
  job.records.pop_back();
  const Answer answer = job.Explain();
  EXPECT_EQ(Verdict(answer), "slow unknown {}");
  EXPECT_THAT(answer.headline, HasSubstr("Rank 3 could not be judged"));
}

TEST(Why, ALargerRunUnderAnOldKeyLendsTheOldRunNoRank) {
  SimulatedJob old(2, 0, 50, kSteady);
  const SimulatedJob fresh(3, 0, 50, kSteady);
  std::vector<const v1::Record*> records;
  for (v1::Record& record : old.records) {
    record.mutable_ending()->set_ago_s(20);
    records.push_back(&record);
  }
  for (const int rank : {2, 0, 1}) records.push_back(&fresh.records[rank]);
  const std::vector<Answer> answers = why::Explain(records, {});
  ASSERT_EQ(answers.size(), 2);
  EXPECT_EQ(Verdict(answers[0]) + ", " + Verdict(answers[1]), "healthy, ended");
  EXPECT_THAT(answers[0].ranks, ElementsAre(0, 1, 2));
}

TEST(Why, StepsOfACaptureAreNoFault) {
  SimulatedJob job(2, 0, 100, [](int rank, int step) {
    return std::vector{Forward(rank == 0 && step == 50 ? 5 : 0.1)};
  });
  EXPECT_EQ(Verdict(job.Explain()), "slow compute { 0 }");
  job.records[0].mutable_spans(50)->set_captured(true);
  EXPECT_EQ(Verdict(job.Explain()), "healthy");
}

TEST(Why, AHangNamesTheCollectiveThatARankNeverEntered) {
  SimulatedJob job(3, 0, 50, kSteady);
  for (int rank = 0; rank < 3; ++rank) {
    rank == 1 ? job.Hang(rank, kTokenize, v1::ACTIVITY_LOCK)
              : job.Hang(rank, kAllReduce, v1::ACTIVITY_LOCK);
    v1::Record::Collective& collective = *job.records[rank].add_collectives();
    collective.set_group("0");
    collective.set_name("all_reduce");
    collective.set_number(rank == 1 ? 50 : 51);
    collective.set_pending(rank != 1);
  }
  const Answer answer = job.Explain();
  ASSERT_EQ(Verdict(answer), "hung rank_stopped { 1 }");
  EXPECT_THAT(answer.findings[0].evidence,
              HasSubstr("Ranks 0,2 wait in all_reduce (collective 51 of process group 0)"));
  EXPECT_THAT(answer.findings[0].evidence, HasSubstr("Rank 1 never entered it"));
}

TEST(Why, TheRankThatWasKilledIsBlamedEvenIfItsPeersWereHeardOfFirst) {
  SimulatedJob job(3, 0, 50, kSteady);
  for (v1::Record& record : job.records) {
    record.mutable_ending()->set_ago_s(5.2);
    record.mutable_ending()->set_exception("RuntimeError: Connection closed by peer");
  }
  job.records[2].mutable_ending()->Clear();
  job.records[2].mutable_ending()->set_ago_s(5);
  job.records[2].mutable_ending()->set_signal(SIGKILL);
  EXPECT_EQ(Verdict(job.Explain()), "ended rank_died { 2 }");
  job.records[1].mutable_ending()->clear_exception();
  for (const int rank : {1, 2}) job.records[rank].mutable_ending()->set_signal(SIGTERM);
  EXPECT_EQ(Verdict(job.Explain()), "ended");
}

}  // namespace
}  // namespace npud::why
