#include <gmock/gmock.h>

#include <fstream>
#include <random>

#include "common/base/text_file.h"
#include "common/request/config_file.h"
#include "common/request/schedule.h"

namespace npud::request {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

OptionSet Options(const ConfigEntries& fields, const Table& table = TraceTable()) {
  OptionSet options(table);
  for (const auto& [name, text] : fields) EXPECT_EQ(options.Set(name, text).error(), "") << name;
  return options;
}

std::string Describe(const OptionSet& options) {
  std::vector<std::string> parts;
  for (const auto& [name, items] : options.values()) parts.push_back(name + "=" + Join(items, ","));
  return Join(parts, " ");
}

std::string Refusal(OptionSet options) { return NormalizeTrace(options).error(); }

std::string Config(const ConfigEntries& entries, Dialect fallback = Dialect::kTorchNpu) {
  Expected<ConfigFile> config = ReadConfig(entries, fallback);
  if (!config.ok()) return config.error();
  if (config->why_off) return "off";
  EXPECT_TRUE(NormalizeTrace(config->trace, Length::kOptional).ok());
  return Trim(Describe(config->trace) + " " + Describe(config->selector));
}

TEST(OptionSet, ReadsValuesAsPeopleTypeThem) {
  EXPECT_EQ(Describe(Options({{"--Timeout", "1.5 Min"},
                              {"max_duration_s", "1h30m"},
                              {"storage-limit", "2 gb"},
                              {"activities", " npu , Cpu,"},
                              {"with_stack", "True\r"},
                              {"profiler_level", "LEVELNONE"},
                              {"export_type", "db"}})),
            "activities=CPU,NPU export_type=Db max_duration_s=5400 profiler_level=Level_none "
            "storage_limit_mb=2048 timeout_s=90 with_stack=true");
}

TEST(OptionSet, AWrongValueListsTheRightOnesAndChangesNothing) {
  OptionSet options(TraceTable());
  EXPECT_EQ(options.Set("profiler_level", "3").error(),
            "'3' is not one of Level_none, Level0, Level1, Level2");
  EXPECT_THAT(options.Set("iterations", "0").error(), HasSubstr("must be from 1 to"));
  for (const auto& [name, text] : ConfigEntries{{"iterations", "2.5"},
                                                {"timeout_s", "inf"},
                                                {"timeout_s", ""},
                                                {"gc_detect_threshold", "nan"},
                                                {"storage_limit_mb", "2 bananas"},
                                                {"activities", ","},
                                                {"log_file", ""},
                                                {"log_file", "\xff"},
                                                {"colour", "red"}}) {
    EXPECT_NE(options.Set(name, text).error(), "") << name << "=" << text;
  }
  EXPECT_EQ(Describe(options), "");
}

TEST(OptionSet, WhatItAcceptsReadsBackTheSame) {
  std::mt19937 random(1);
  const std::vector<std::string> parts =
      SplitList("1;0;-;.;,; ;e;ms;m;gb;cpu;Npu;on;level;\t", ';');
  int accepted = 0;
  for (int round = 0; round < 30000; ++round) {
    const Option& option = TraceTable()[random() % TraceTable().size()];
    std::string text;
    for (auto n = random() % 4; n > 0; --n) text += parts[random() % parts.size()];
    OptionSet options(TraceTable());
    if (!options.Set(option.flag(), text).ok() || !options.Has(option.name)) continue;
    ++accepted;
    ASSERT_EQ(Options({{option.name, options.Text(option.name)}}).values(), options.values());
  }
  EXPECT_GT(accepted, 1000);
}

TEST(Ranges, FormattingAndParsingAreInverses) {
  std::mt19937 random(2);
  for (int round = 0; round < 500; ++round) {
    std::vector<int64_t> numbers = {0};
    for (int64_t number = 1; number < 40; ++number) {
      if (random() % 3 != 0) numbers.push_back(number);
    }
    ASSERT_EQ(*ParseRanges(FormatRanges(numbers)), numbers);
  }
  EXPECT_THAT(*ParseRanges("8, 0 - 2,1"), ElementsAre(0, 1, 2, 8));
  for (const char* bad : {"", "3-1", "-1", "1-", "a", "0-2000000000"}) {
    EXPECT_FALSE(ParseRanges(bad).ok()) << bad;
  }
}

TEST(Text, PrintableLeavesNothingThatATerminalObeys) {
  EXPECT_EQ(Printable("训练\n\x1b[2J\xc2\x9b\xff\xed\xa0"),
            "训练\\x0a\\x1b[2J\\u009b\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(Printable("\u202Ea\u202C\u200B\u2028\uFFFF\U000E0041"),
            "\\u202ea\\u202c\\u200b\\u2028\\uffff\\udb40\\udc41");
  EXPECT_EQ(Printable("é\u00A0\u3000👩\u200D💻"), "é\u00A0\u3000👩\u200D💻");
}

TEST(Text, IsTheSameHoweverItWasSaved) {
  using namespace std::string_literals;
  for (const std::string& bytes :
       {"\uFEFFa\u00A0训\r\n😀"s, "a 训\r😀"s, "\xFF\xFE"s + "a\0 \0\xAD\x8B\r\0\n\0\x3D\xD8\0\xDE"s,
        "\xFE\xFF\0a\0 \x8B\xAD\0\n\xD8\x3D\xDE\0"s}) {
    EXPECT_EQ(PlainSpaces(*DecodeText(bytes)), "a 训\n😀");
  }
}

TEST(Text, IsNeverAltered) {
  for (const char* bytes : {"", "a", "ab", "/a\u00A0b", "/\xD1\xB5\xC1\xB7"}) {
    EXPECT_EQ(*DecodeText(bytes), bytes);
  }
  for (const char* mark : {"\uFEFF", "\xFF\xFE", "\xFE\xFF"}) EXPECT_EQ(*DecodeText(mark), "");
  EXPECT_EQ(TidyConfigText("{\"a\":\u00A0\"/b\u00A0c\"}"), "{\"a\": \"/b\u00A0c\"}");
  EXPECT_EQ(Trim("\u00A0 a\u00A0à\u00A0"), "a\u00A0à");
}

TEST(Text, DamagedUtf16IsRefused) {
  using namespace std::string_literals;
  for (const std::string& rest : {"b"s, "\x3D\xD8"s, "\0\xDEz\0"s, "\0\0z\0"s}) {
    EXPECT_THAT(DecodeText("\xFF\xFEx\0"s + rest).error(), HasSubstr("damaged UTF-16"));
  }
}

TEST(TextFile, AnotherEncodingIsRefusedByNameUnlessItIsInAComment) {
  const std::string path = testing::TempDir() + "gbk-" + std::to_string(getpid());
  std::ofstream(path) << "# \xD1\xB5\xC1\xB7\nnode1 # \xD1\xB5\xC1\xB7\n";
  EXPECT_EQ(ReadTextFile(path, 100).error(), "");
  std::ofstream(path, std::ios::app) << "--state-dir=/\xD1\xB5\xC1\xB7\n";
  EXPECT_THAT(ReadTextFile(path, 100).error(), HasSubstr(path + ", line 3: it is neither UTF-8"));
  EXPECT_THAT(*ReadUncheckedText(path, 100), testing::EndsWith("=/\xD1\xB5\xC1\xB7\n"));
  std::remove(path.c_str());
}

TEST(NormalizeTrace, KeepsOnlyWhatAsksForSomething) {
  OptionSet options = Options({{"iterations", "2"},
                               {"duration_ms", "500"},
                               {"activities", "NPU,CPU,NPU"},
                               {"with_stack", "false"},
                               {"async_mode", "true"},
                               {"data_simplification", "true"},
                               {"aic_metrics", "AiCoreNone"}});
  EXPECT_THAT(*NormalizeTrace(options),
              ElementsAre(HasSubstr("--duration-ms is ignored"), HasSubstr("--async-mode")));
  EXPECT_EQ(Describe(options), "iterations=2");
}

TEST(NormalizeTrace, RefusesWithTheRemedy) {
  EXPECT_THAT(Refusal(Options({})), HasSubstr("--iterations N or --duration-ms"));
  EXPECT_THAT(Refusal(Options({{"duration_ms", "300001"}})), HasSubstr("raise --max-duration"));
  EXPECT_THAT(Refusal(Options({{"iterations", "1"}, {"start_step", "1"}, {"warmup", "2"}})),
              HasSubstr("--warmup"));
  EXPECT_THAT(Refusal(Options({{"iterations", "1"}, {"trace_name", "../x"}})),
              HasSubstr("--trace-name"));
}

TEST(Config, EachDialectHasItsOwnMeaningOfSteps) {
  EXPECT_EQ(Config({{"start_step", "2"}, {"stop_step", "5"}}), "iterations=4 start_step=2");
  EXPECT_EQ(Config({{"start_step", "0"}, {"stop_step", "0"}}), "iterations=1 start_step=0");
  EXPECT_EQ(Config({{"start_step", "-1"}, {"stop_step", "-1"}}), "off");
  EXPECT_EQ(Config({{"start_step", "-1"}}, Dialect::kMindSpore), "off");
  EXPECT_EQ(Config({{"start_step", "-1"}}), "iterations=1");
  EXPECT_EQ(Config({{"start_step", "0"}, {"active", "3"}}), "off");
  EXPECT_EQ(Config({{"Start_Step", "10"}, {"WARMUP", "1"}, {"active", "2"}}),
            "iterations=2 start_step=11 warmup=1");
  EXPECT_EQ(Config({{"start", "true"}, {"output_path", "o"}}), "analyse=true log_file=o");
  EXPECT_EQ(Config({{"start", "false"}}), "off");
}

TEST(Config, ReadsCodesNestedKeysAndRanks) {
  EXPECT_EQ(Config({{"start_step", "1"},
                    {"stop_step", "1"},
                    {"profiler_level", "2"},
                    {"aic_metrics", "4"},
                    {"activities", "2"},
                    {"export_type", "1"},
                    {"analyse", "true"},
                    {"analyse_mode", "1"},
                    {"prof_path", "./"}}),
            "activities=NPU aic_metrics=MemoryUB analyse=true async_mode=true export_type=Db "
            "iterations=1 profiler_level=Level2 start_step=1");
  EXPECT_EQ(Config({{"start_step", "-1"},
                    {"is_rank", "true"},
                    {"rank_list", "2,0,1"},
                    {"experimental_config.mstx", "true"},
                    {"experimental_config.msprof_tx", "false"},
                    {"experimental_config.export_type", "db,text"},
                    {"experimental_config.host_sys", ""}}),
            "iterations=1 msprof_tx=true rank_list=0-2");
  EXPECT_EQ(Config({{"start_step", "-1"}, {"is_rank", "false"}, {"rank_list", "1"}}),
            "iterations=1");
}

TEST(Config, TidiesWhatIsOutsideStrings) {
  EXPECT_EQ(TidyConfigText(*DecodeText("\uFEFF{\"A\\\"None,]\": TRUE,\r\n\"b\": [None, ], }")),
            "{\"A\\\"None,]\": true,\n\"b\": [null  ]  }");
  EXPECT_EQ(TidyConfigText("{\"cut\\"), "{\"cut\\");
}

TEST(Config, AnErrorNamesTheKey) {
  for (const auto& entry : ConfigEntries{{"profiler_level", "7"},
                                         {"stop_step", "1"},
                                         {"strat_step", "1"},
                                         {"active", "0"},
                                         {"experimental_config.l2_cache", "maybe"}}) {
    EXPECT_THAT(Config({{"start_step", "5"}, entry}), HasSubstr('"' + entry.first + '"'));
  }
}

// The reference walks the steps one by one, as torch.profiler.schedule does.
TEST(Schedule, RecordsTheStepsThatACycleOfWaitWarmupAndActiveWould) {
  std::mt19937 random(4);
  for (int round = 0; round < 300; ++round) {
    const auto pick = [&] { return static_cast<int>(random() % 3); };
    const int skip = pick(), wait = pick(), warmup = pick(), active = pick() + 1, repeat = pick();
    const bool skip_wait = pick() == 0;
    OptionSet trace = Options({{"warmup", std::to_string(warmup)}});
    const Schedule schedule = *MakeSchedule(Options({{"skip_first", std::to_string(skip)},
                                                     {"wait", std::to_string(wait)},
                                                     {"active", std::to_string(active)},
                                                     {"repeat", std::to_string(repeat)},
                                                     {"skip_first_wait", skip_wait ? "1" : "0"}},
                                                    ScheduleTable()),
                                            trace, 9);
    for (int step = 0; step < 30; ++step) {
      const int cycle = wait + warmup + active;
      const int position = step - skip + (skip_wait ? wait : 0);
      const bool expected = step >= skip && position % cycle >= wait + warmup &&
                            (repeat == 0 || position / cycle < repeat);
      const int64_t since = step - schedule.first - warmup;
      ASSERT_EQ(expected, since >= 0 && since % schedule.period < trace.Integer("iterations") &&
                              (schedule.count == 0 || since / schedule.period < schedule.count));
    }
  }
}

}  // namespace
}  // namespace npud::request
