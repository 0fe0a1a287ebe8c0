#include <gmock/gmock.h>
#include <google/protobuf/unknown_field_set.h>

#include <random>

#include "common/api/agreement.h"
#include "common/api/capture_state.h"
#include "common/api/option_text.h"
#include "common/api/status.h"
#include "common/api/validate.h"

namespace npud {
namespace {

using testing::HasSubstr;

v1::StartCaptureRequest OneStep() {
  v1::StartCaptureRequest request;
  request.mutable_options()->set_iterations(1);
  return request;
}

std::string Refusal(v1::StartCaptureRequest request) {
  return ErrorText(Normalize(request).status());
}

// Checks names, kinds, choices and defaults, by sending every option through its field.
void ExpectAgreement(const request::Table& table, google::protobuf::Message& message, int others) {
  ASSERT_EQ(message.GetDescriptor()->field_count(), std::ssize(table) + others);
  for (const request::Option& option : table) {
    const auto* field = message.GetDescriptor()->FindFieldByName(option.name);
    ASSERT_NE(field, nullptr) << option.name;
    if (field->has_default_value()) {
      EXPECT_THAT(field->DebugString(),
                  testing::ContainsRegex(std::string("default = \"?") + option.fallback + "\"?]"));
    }
    std::vector<std::string> samples = SplitList(option.choices);
    if (field->enum_type() != nullptr) {
      EXPECT_EQ(field->enum_type()->value_count(), samples.size());
    }
    if (samples.empty()) samples = {field->cpp_type() == field->CPPTYPE_BOOL ? "true" : "100"};
    for (const std::string& sample : samples) {
      request::OptionSet options(table);
      ASSERT_EQ(options.Set(option.name, sample).error(), "");
      Store(options, message);
      EXPECT_EQ(ToOptionSet(message, table)->values(), options.values()) << option.name;
    }
  }
}

TEST(Schema, AgreesWithTheOptionTables) {
  v1::TraceOptions trace;
  v1::Selector selector;
  v1::MonitorOptions monitor;
  ExpectAgreement(request::TraceTable(), trace, 0);
  ExpectAgreement(request::SelectorTable(), selector, 1);
  ExpectAgreement(request::MonitorTable(), monitor, 0);
}

TEST(Normalize, ChecksWhatArrivesAsAMessage) {
  auto request = OneStep();
  request.mutable_options()->set_timeout_s(NAN);
  EXPECT_THAT(Refusal(request), HasSubstr("--timeout"));
  request = OneStep();
  request.mutable_selector()->add_pids(-4);
  EXPECT_THAT(Refusal(request), HasSubstr("--pids"));
  request = OneStep();
  request.set_id("../x");
  EXPECT_THAT(Refusal(request), HasSubstr("capture id"));
}

TEST(IsContainedPath, AllowsNoWayOut) {
  EXPECT_TRUE(IsContainedPath("a/..b/c d.json"));
  for (const char* name : {"", "/a", "a/", "..", "a/../b", "a//b", "./a"}) {
    EXPECT_FALSE(IsContainedPath(name)) << name;
  }
}

v1::Capture Held(const std::vector<std::tuple<int64_t, double, double>>& paces) {
  v1::Capture capture;
  capture.mutable_options()->set_iterations(2);
  for (const auto& [step, step_s, since_s] : paces) {
    v1::RankResult& rank = *capture.add_ranks();
    rank.set_state(v1::ARMED);
    rank.set_held(true);
    rank.mutable_pace()->set_step(step);
    rank.mutable_pace()->set_step_seconds(step_s);
    rank.mutable_pace()->set_seconds_since_step(since_s);
  }
  return capture;
}

int64_t AgreedStep(const v1::Capture& capture, double round_trip_s = 0.01) {
  const v1::ReleaseRequest release = NextRelease(capture, round_trip_s).value();
  return release.starts(0).has_step() ? release.starts(0).step() : -1;
}

TEST(Agreement, StartsAsSoonAsAllCanMakeIt) {
  EXPECT_EQ(AgreedStep(Held({{7, 120, 30}, {7, 120, 30}})), 8);
  EXPECT_EQ(AgreedStep(Held({{7, 120, 119.99}, {7, 120, 119.9}})), 9);
  EXPECT_EQ(AgreedStep(Held({{7, 120, 100}, {8, 120, 0}})), 9);
  EXPECT_EQ(AgreedStep(Held({{700, 0.002, 0.001}, {703, 0.002, 0.001}})), 716);
  EXPECT_EQ(AgreedStep(Held({{700, 0.002, 60}, {700, 0.002, 60}})), 701);
}

TEST(Agreement, LeavesRanksThatAreNotInLockstepToThemselves) {
  EXPECT_EQ(AgreedStep(Held({{7, 1, 0}, {507, 1, 0}})), -1);
  EXPECT_EQ(AgreedStep(Held({{7, 0.01, 0}, {8, 60, 0}})), -1);
  v1::Capture two_jobs = Held({{7, 1, 0}, {7, 1, 0}});
  two_jobs.mutable_ranks(1)->set_job("other");
  EXPECT_EQ(AgreedStep(two_jobs), -1);
}

// Releases arrive late by a random time that the round trip does not foretell.
TEST(Agreement, EndsWithOneStepThatNoRankHasPassed) {
  std::mt19937 random(5);
  std::uniform_real_distribution<double> unit;
  for (int trial = 0; trial < 1000; ++trial) {
    const double step_s = 0.002 * std::pow(60000, unit(random));
    const double delay_s = 0.3 * unit(random);
    double now = 1000 * unit(random) * step_s;
    const auto step = [&] { return static_cast<int64_t>(now / step_s); };
    int64_t agreed = -1;
    for (int round = 0; agreed <= step(); ++round) {
      const std::tuple pace(step(), step_s, std::fmod(now, step_s));
      v1::Capture capture = Held({pace, pace});
      capture.set_release_round(round);
      agreed = AgreedStep(capture, 0.001);
      ASSERT_GE(agreed, 0) << "gave up at step time " << step_s;
      now += delay_s * unit(random);
    }
    ASSERT_LE(static_cast<double>(agreed - 1) * step_s - now, 1.5);
  }
}

TEST(Normalize, ReportsWhatANewerClientSent) {
  auto request = OneStep();
  ASSERT_TRUE(request.mutable_options()->MergeFromString("\xb8\x3e\x01"));
  EXPECT_THAT(Refusal(request), HasSubstr("does not know field 999 of TraceOptions"));
  request = OneStep();
  ASSERT_TRUE(request.mutable_options()->MergeFromString("\x90\x01\x63"));
  EXPECT_THAT(Refusal(request), HasSubstr("the value given for --profiler-level"));
}

TEST(OverallState, IsTheLeastAdvancedAndThenWhatTheRanksAddUpTo) {
  const auto overall = [](v1::State first, v1::State second) {
    v1::Capture capture;
    for (const v1::State state : {first, second}) capture.add_ranks()->set_state(state);
    return OverallState(capture);
  };
  for (const auto& [a, b, expected] : {std::tuple(v1::PENDING, v1::ARMED, v1::PENDING),
                                       {v1::ARMED, v1::RUNNING, v1::ARMED},
                                       {v1::RUNNING, v1::FINISHING, v1::RUNNING},
                                       {v1::FINISHING, v1::FAILED, v1::FINISHING},
                                       {v1::DONE, v1::PARTIAL, v1::PARTIAL},
                                       {v1::DONE, v1::REFUSED, v1::PARTIAL},
                                       {v1::REFUSED, v1::CANCELLED, v1::FAILED},
                                       {v1::CANCELLED, v1::CANCELLED, v1::CANCELLED}}) {
    EXPECT_EQ(overall(a, b), expected);
    EXPECT_EQ(overall(b, a), expected);
  }
}

TEST(OverallState, IsDoneOnlyIfEveryRankIs) {
  std::mt19937 random(3);
  for (int round = 0; round < 2000; ++round) {
    v1::Capture capture;
    capture.set_unreported_ranks(random() % 4 == 0 ? 1 : 0);
    bool all_done = capture.unreported_ranks() == 0;
    bool all_final = true;
    for (auto n = 1 + random() % 3; n > 0; --n) {
      const auto state = random() % 2 == 0 ? v1::DONE : static_cast<v1::State>(1 + random() % 9);
      capture.add_ranks()->set_state(state);
      all_done &= state == v1::DONE;
      all_final &= IsFinal(state);
    }
    ASSERT_EQ(OverallState(capture) == v1::DONE, all_done);
    ASSERT_EQ(IsFinal(OverallState(capture)), all_final);
  }
}

}  // namespace
}  // namespace npud
