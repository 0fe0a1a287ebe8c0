#include "daemon/config/config.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "tests/helpers/temp_folder.h"

namespace npud {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string RefusalOf(const std::vector<std::string>& words) {
  const absl::Status status = ParseConfig(words).status();
  EXPECT_TRUE(absl::IsInvalidArgument(status)) << words[0];
  return std::string(status.message());
}

TEST(ParseConfig, OpensNoPortByDefaultAndAPlainOneOnlyOnLoopback) {
  EXPECT_FALSE(ParseConfig({}).value().listen_on_tcp);
  for (const char* flag : {"--certs-dir=NO_CERTS", "--enable-ipc-monitor"}) {
    const Config plain = ParseConfig({flag}).value();
    EXPECT_TRUE(plain.listen_on_tcp);
    EXPECT_EQ(plain.certs_dir, "");
    EXPECT_EQ(plain.bind, "127.0.0.1");
  }
  const Config tls = ParseConfig({"--certs-dir", "certs"}).value();
  EXPECT_EQ(tls.bind, "");
  EXPECT_EQ(tls.port, 1778);
}

TEST(ParseConfig, TheLastValueWinsAndOutputRootsAddUp) {
  const TempFolder folder;
  const std::string file =
      folder.Write("flags", "# The site's\r\n--port=1\r\n--output_root /a\r\n--verbose\r\n");
  const Config config =
      ParseConfig({"--flagfile", file, "--port=2", "--output-root=/b", "--noverbose"}).value();
  EXPECT_EQ(config.port, 2);
  EXPECT_FALSE(config.verbose);
  EXPECT_THAT(config.policy.output_roots, ElementsAre("/a", "/b"));
}

TEST(ParseConfig, WarnsOfAFlagThatHasNoEffect) {
  for (const std::string flag : {"--port", "--metrics-bind", "--metric-log-dir", "--dcgm-fields"})
    EXPECT_THAT(ParseConfig({flag, "1"}).value().warnings, ElementsAre(HasSubstr(flag)));
  EXPECT_THAT(ParseConfig({"--enable_gpu_monitor=false"}).value().warnings, ElementsAre());
}

TEST(ParseConfig, ARefusalNamesTheFlag) {
  for (const std::string word : {"--port=65536", "--port=x", "--metrics-port=-1", "--state-dir",
                                 "--max-connections=0", "--verbose=maybe", "--output-root=out",
                                 "--output-root=/a/../b", "--admin-group=no such group"})
    EXPECT_THAT(RefusalOf({word}), HasSubstr(word.substr(0, word.find('='))));
  EXPECT_THAT(RefusalOf({"--cert-dir=x"}), HasSubstr("--certs-dir"));
}

TEST(ParseConfig, ARefusalNamesTheFlagFile) {
  const TempFolder folder;
  const std::string path = folder / "flags";
  EXPECT_THAT(RefusalOf({"--flagfile", path}), HasSubstr(path));
  folder.Write("flags", "--verbose\n\nport=1\n");
  EXPECT_THAT(RefusalOf({"--flagfile", path}), HasSubstr(path + ", line 3"));
  folder.Write("flags", "--flagfile=" + path);
  EXPECT_THAT(RefusalOf({"--flagfile", path}), HasSubstr("includes itself"));
}

TEST(ParseConfig, EverySpellingOrderAndPlaceOfAFlagMeansTheSame) {
  const TempFolder folder;
  std::mt19937 random(10);
  for (int round = 0; round < 100; ++round) {
    const int port = static_cast<int>(random() % 65536);
    const bool anonymous = random() % 2 == 0;
    const std::string dir = "a b=" + std::to_string(random());
    std::vector<std::pair<std::string, std::string>> flags = {
        {"metrics-port", std::to_string(port)},
        {"allow-anonymous", anonymous ? "true" : "false"},
        {"state-dir", dir}};
    std::shuffle(flags.begin(), flags.end(), random);
    std::vector<std::string> words;
    for (auto [name, value] : flags) {
      if (random() % 2 == 0) std::replace(name.begin(), name.end(), '-', '_');
      const std::string flag = (random() % 2 == 0 ? "--" : "-") + name;
      const std::vector<std::string> forms[] = {
          {flag, value},
          {flag + "=" + value},
          {"--flagfile=" + folder.Write(name, flag + " = \"" + value + "\"\n")}};
      for (const std::string& word : forms[random() % 3]) words.push_back(word);
    }
    SCOPED_TRACE(testing::PrintToString(words));
    const Config config = ParseConfig(words).value();
    ASSERT_EQ(config.metrics_port, port);
    ASSERT_EQ(config.allow_anonymous, anonymous);
    ASSERT_EQ(config.state_dir, dir);
  }
}

}  // namespace
}  // namespace npud
