#include <gmock/gmock.h>

#include <random>

#include "common/api/option_text.h"
#include "common/api/validate.h"
#include "common/dyno/config_text.h"
#include "common/dyno/fabric.h"

namespace npud::dyno {
namespace {

using testing::HasSubstr;

v1::StartCaptureRequest Meant(const std::string& config) {
  v1::StartCaptureRequest request = ReadCall({.config = config, .process_limit = 3}).value().trace;
  EXPECT_TRUE(Normalize(request).ok()) << config;
  return request;
}

TEST(DynoFrame, RefusesWhatIsNoCall) {
  for (const std::string& text : std::vector<std::string>{
           "", "{\"fn\":", "[1]", "{}", R"({"fn":1})", std::string(100000, '['), R"({"fn":1e999})",
           R"({"fn":"setKinetOnDemandRequest","config":"","pids":["1"]})",
           R"({"fn":"setKinetOnDemandRequest","config":"","pids":[],"job_id":"1"})"}) {
    EXPECT_FALSE(ParseCall(text).ok()) << text.substr(0, 80);
  }
  EXPECT_EQ(BodyBytes(Frame("{}")).value(), 2);
  EXPECT_FALSE(BodyBytes("PRI ").ok());
  EXPECT_FALSE(BodyBytes("\xff\xff\xff\xff").ok());
}

TEST(DynoConfig, OnlyGputraceKeepsDynosDefaultLimit) {
  EXPECT_FALSE(
      Meant("PROFILE_START_STEP=-1\nACTIVITIES_ITERATIONS=1").selector().has_process_limit());
  const v1::StartCaptureRequest gputrace = Meant("ACTIVITIES_LOG_FILE=/a b/lr=1/t.json");
  EXPECT_EQ(gputrace.selector().process_limit(), 3);
  EXPECT_EQ(gputrace.options().ShortDebugString(),
            R"(duration_ms: 500 log_file: "/a b/lr=1" trace_name: "t.json")");
}

TEST(DynoConfig, AValueThatTheTextCannotCarryIsRefused) {
  request::OptionSet options(request::TraceTable());
  ASSERT_TRUE(options.Set("iterations", "1").ok() && options.Set("trace_name", "t.json").ok());
  for (const char* path : {"a=b", "a\nPROFILE_WITH_STACK", "a\rb", " a"}) {
    ASSERT_TRUE(options.Set("log_file", path).ok());
    EXPECT_THAT(ErrorText(ForKineto(options).status()), HasSubstr("--log-file"));
    EXPECT_THAT(ErrorText(ForTorchNpu(options, {}).status()), HasSubstr("--log-file"));
  }
  ASSERT_TRUE(options.Set("log_file", "a#b").ok());
  EXPECT_FALSE(ForKineto(options).ok());
  EXPECT_TRUE(ForTorchNpu(options, {}).ok());
}

TEST(DynoConfig, EachOptionIsCarriedOrWarnedOf) {
  std::mt19937 random(6);
  int checked = 0;
  for (int round = 0; round < 2000; ++round) {
    request::OptionSet set(request::TraceTable());
    ASSERT_EQ(set.Set("iterations", "2").error() + set.Set("trace_name", "t.json").error(), "");
    for (const request::Option& option : request::TraceTable()) {
      const auto choices = SplitList(*option.choices != '\0' ? option.choices : "1,7,true");
      if (random() % 6 == 0) std::ignore = set.Set(option.name, choices[random() % choices.size()]);
    }
    if (!request::NormalizeTrace(set).ok()) continue;
    for (const auto& config : {ForKineto(set), ForTorchNpu(set, {})}) {
      if (!config.ok()) continue;
      ++checked;
      const auto back = ToOptionSet(Meant(config->text).options(), request::TraceTable()).value();
      const std::string said = Join(config->warnings, " ") + "--timeout --max-duration ";
      for (const auto& [name, items] : set.values()) {
        const bool as_types =
            name == "activities" && config->text.find("ACTIVITY_TYPES=cpu_op") != std::string::npos;
        ASSERT_TRUE(back.Text(name) == set.Text(name) || as_types ||
                    said.find(request::FlagOf(name) + " ") != std::string::npos)
            << name << " in " << config->text;
      }
    }
  }
  EXPECT_GT(checked, 1000);
}

TEST(Fabric, TrustsNoLengthOrCount) {
  const auto poll = [](int32_t count, size_t payload_bytes) {
    const int32_t words[] = {3, count, 7, 0, 4001, 900};
    return fabric::PollReply({reinterpret_cast<const char*>(words), payload_bytes});
  };
  const auto decoded = std::get<fabric::Poll>(fabric::Decode(poll(2, 24)).value());
  EXPECT_EQ(std::tuple(decoded.takes_trace, decoded.pid, decoded.job_id),
            std::tuple(true, 4001, 7));
  for (const int32_t count : {3, -1, INT32_MAX}) EXPECT_FALSE(fabric::Decode(poll(count, 24)));
  for (size_t size = 0; size < 24; ++size) EXPECT_FALSE(fabric::Decode(poll(2, size)));
  for (size_t size = 0; size < 64; ++size)
    EXPECT_FALSE(fabric::Decode(poll(2, 24).substr(0, size)));
}

}  // namespace
}  // namespace npud::dyno
