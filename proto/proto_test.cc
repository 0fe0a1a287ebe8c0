#include <gmock/gmock.h>
#include <google/protobuf/unknown_field_set.h>

#include <random>

#include "proto/capture_state.h"
#include "proto/option_text.h"
#include "proto/text.h"
#include "proto/validate.h"

namespace npud {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
using Fields = std::vector<std::pair<std::string, std::string>>;

v1::StartCaptureRequest Request(const Fields& fields) {
  v1::StartCaptureRequest request;
  for (const auto& [name, text] : fields) {
    EXPECT_TRUE(SetFromText(*request.mutable_options(), name, text).ok()) << name << "=" << text;
  }
  return request;
}

std::string Refusal(v1::StartCaptureRequest request) {
  return ErrorText(Normalize(request).status());
}

TEST(OptionText, ReadsValuesAsPeopleTypeThem) {
  const auto request = Request({{"timeout_s", "1.5 Min"},
                                {"storage_limit_mb", "2 gb"},
                                {"activities", " npu , Cpu,"},
                                {"with_stack", "True\r"},
                                {"profiler_level", "LEVELNONE"},
                                {"export_type", "db"}});
  EXPECT_THAT(
      FieldsAsText(request.options()),
      ElementsAre(Pair("timeout_s", "90"), Pair("storage_limit_mb", "2048"),
                  Pair("activities", "NPU"), Pair("activities", "CPU"), Pair("with_stack", "true"),
                  Pair("profiler_level", "Level_none"), Pair("export_type", "Db")));
}

TEST(OptionText, AWrongValueListsTheRightOnes) {
  v1::TraceOptions options;
  EXPECT_EQ(ErrorText(SetFromText(options, "profiler_level", "3")),
            "--profiler-level: '3' is not one of Level_none, Level0, Level1, Level2");
  for (const auto& [name, text] : Fields{{"iterations", "2.5"},
                                         {"timeout_s", "inf"},
                                         {"gc_detect_threshold", "nan"},
                                         {"storage_limit_mb", "2 bananas"},
                                         {"activities", ","},
                                         {"log_file", "\xff"}}) {
    EXPECT_THAT(ErrorText(SetFromText(options, name, text)), HasSubstr(FlagName(name)));
  }
}

TEST(Ranges, FormattingAndParsingAreInverses) {
  std::mt19937 random(2);
  for (int round = 0; round < 500; ++round) {
    std::vector<int64_t> numbers = {0};
    for (int64_t number = 1; number < 40; ++number) {
      if (random() % 3 != 0) numbers.push_back(number);
    }
    ASSERT_EQ(ParseRanges(FormatRanges(numbers)).value(), numbers);
  }
  EXPECT_THAT(ParseRanges("8, 0 - 2,1").value(), ElementsAre(0, 1, 2, 8));
  for (const char* bad : {"", "3-1", "-1", "1-", "a", "0-2000000000"}) {
    EXPECT_FALSE(ParseRanges(bad).ok()) << bad;
  }
}

TEST(Printable, LeavesNothingThatATerminalObeys) {
  EXPECT_EQ(Printable("训练\n\x1b[2J\xc2\x9b\xff\xed\xa0"),
            "训练\\x0a\\x1b[2J\\u009b\uFFFD\uFFFD\uFFFD");
}

TEST(Normalize, KeepsOnlyWhatAsksForSomething) {
  auto request = Request({{"iterations", "2"},
                          {"duration_ms", "500"},
                          {"activities", "NPU,CPU,NPU"},
                          {"with_stack", "false"},
                          {"async_mode", "true"},
                          {"data_simplification", "true"},
                          {"aic_metrics", "AiCoreNone"}});
  EXPECT_THAT(Normalize(request).value(),
              ElementsAre(HasSubstr("--duration-ms is ignored"), HasSubstr("--async-mode")));
  EXPECT_THAT(FieldsAsText(request.options()), ElementsAre(Pair("iterations", "2")));
}

TEST(Normalize, RefusesWithTheRemedy) {
  EXPECT_THAT(Refusal(Request({})), HasSubstr("--iterations N or --duration-ms"));
  EXPECT_THAT(Refusal(Request({{"iterations", "0"}})), HasSubstr("--iterations must be from 1"));
  EXPECT_THAT(Refusal(Request({{"duration_ms", "300001"}})), HasSubstr("raise --max-duration"));
  EXPECT_THAT(Refusal(Request({{"iterations", "1"}, {"start_step", "1"}, {"warmup", "2"}})),
              HasSubstr("--warmup"));
  auto request = Request({{"iterations", "1"}});
  request.set_id("../x");
  EXPECT_THAT(Refusal(request), HasSubstr("capture id"));
}

TEST(Normalize, ReportsWhatANewerClientSent) {
  auto request = Request({{"iterations", "1"}});
  ASSERT_TRUE(request.mutable_options()->MergeFromString("\xb8\x3e\x01"));
  EXPECT_THAT(Refusal(request), HasSubstr("does not know field 999 of TraceOptions"));
  request = Request({{"iterations", "1"}});
  ASSERT_TRUE(request.mutable_options()->MergeFromString("\x90\x01\x63"));
  EXPECT_THAT(Refusal(request), HasSubstr("the value given for --profiler-level"));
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
