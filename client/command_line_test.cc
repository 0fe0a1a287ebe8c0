#include "client/shell/command_line.h"

#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include "client/commands/commands.h"
#include "client/flags/trace_flags.h"
#include "common/api/validate.h"

namespace npud {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Values = std::map<std::string, std::string>;

CommandLine Parse(const std::string& text) {
  static const std::vector<Command> commands = [] {
    std::vector<Command> all = {NputraceCommand(), StatusCommand(), CancelCommand(), WaitCommand(),
                                FetchCommand(),    ParseCommand(),  RunCommand()};
    for (const auto& group : {AnalyzeCommands(), CertsCommands()})
      all.insert(all.end(), group.begin(), group.end());
    return all;
  }();
  return ParseCommandLine(commands, ConnectionFlags(),
                          absl::StrSplit(text, ' ', absl::SkipEmpty()));
}

Values ValuesOf(const std::string& text) {
  const CommandLine line = Parse(text);
  EXPECT_TRUE(line.status.ok()) << text << ": " << line.status;
  return line.arguments.values;
}

std::string ErrorOf(const std::string& text) { return ErrorText(Parse(text).status); }

TEST(CommandLine, AWordAfterASwitchIsThePositionalArgumentIfThatIsMissing) {
  for (const auto& [command, flag, positional] : {std::tuple("cancel", "--json", "id"),
                                                  {"wait", "--summary", "id"},
                                                  {"fetch", "--json", "id"},
                                                  {"parse", "--force", "dir"},
                                                  {"analyze summary", "--json", "dir"},
                                                  {"certs revoke", "--json", "certificate"},
                                                  {"certs inspect", "--json", "path"}}) {
    for (const char* word : {"1", "0", "y", "N", "t", "f", "on", "Off", "yes", "no", "7"}) {
      EXPECT_EQ(ValuesOf(Join({command, flag, word}, " ")),
                (Values{{flag, "true"}, {positional, word}}));
    }
  }
}

TEST(CommandLine, AWordAfterASwitchIsOtherwiseItsValue) {
  const Values off = {{"--json", "false"}, {"id", "7"}};
  for (const char* text :
       {"cancel 7 --json 0", "cancel --json no 7", "--json off cancel 7", "cancel --json=0 7"})
    EXPECT_EQ(ValuesOf(text), off) << text;
  EXPECT_EQ(ValuesOf("cancel --json 1 1"), (Values{{"--json", "true"}, {"id", "1"}}));
  EXPECT_EQ(ValuesOf("--json 1 cancel"), (Values{{"--json", "true"}}));
  EXPECT_EQ(ValuesOf("cancel --json True"), (Values{{"--json", "true"}}));
  EXPECT_EQ(ValuesOf("wait --summary false"), (Values{{"--summary", "false"}}));
  EXPECT_EQ(ValuesOf("cancel true --json"), (Values{{"--json", "true"}, {"id", "true"}}));
  EXPECT_EQ(ValuesOf("nputrace --with-stack 1 --analyse no"),
            (Values{{"--with-stack", "true"}, {"--analyse", "false"}}));
  for (const char* text : {"analyze summary -d x --json 0", "analyze advisor --json 0 -d x"})
    EXPECT_EQ(ValuesOf(text), (Values{{"--json", "false"}, {"--profiling-path", "x"}})) << text;
}

TEST(CommandLine, FlagsTakeEverySpelling) {
  for (const char* flag :
       {"--log-file Out_1", "--log-file=Out_1", "--log-file= Out_1", "--Log_File Out_1",
        "--LOG-FILE=Out_1", "--log-file other --log_file Out_1"}) {
    EXPECT_EQ(ValuesOf(std::string("nputrace ") + flag), (Values{{"--log-file", "Out_1"}})) << flag;
  }
  EXPECT_EQ(
      ValuesOf("analyze compare -d a -bp=b --output_path c"),
      (Values{
          {"--profiling-path", "a"}, {"--benchmark-profiling-path", "b"}, {"--output-path", "c"}}));
}

TEST(CommandLine, ValuesArriveAsTyped) {
  EXPECT_EQ(ValuesOf("nputrace --log-file --My_Dir")["--log-file"], "--My_Dir");
  EXPECT_EQ(ValuesOf("nputrace --start-step -1")["--start-step"], "-1");
  EXPECT_EQ(ValuesOf("nputrace --job=--wait"), (Values{{"--job", "--wait"}}));
  EXPECT_EQ(ValuesOf("status --k8s-selector=App=a_b")["--k8s-selector"], "App=a_b");
  EXPECT_EQ(ValuesOf("cancel status"), (Values{{"id", "status"}}));
  EXPECT_THAT(Parse("run -- python --Log_File a, b --json").arguments.job,
              ElementsAre("python", "--Log_File", "a,", "b", "--json"));
}

TEST(CommandLine, JoinsAListThatTheShellHasSplit) {
  EXPECT_EQ(ValuesOf("nputrace --activities cpu, npu --pids=1 , 2 ,3"),
            (Values{{"--activities", "cpu,npu"}, {"--pids", "1,2,3"}}));
  EXPECT_EQ(ValuesOf("--hostname a, b cancel 1"), (Values{{"--hostname", "a,b"}, {"id", "1"}}));
  EXPECT_EQ(ValuesOf("cancel --hostname a, b"), (Values{{"--hostname", "a,b"}}));
}

TEST(CommandLine, AValueDoesNotSwallowThePositionalArgument) {
  EXPECT_EQ(ValuesOf("fetch --output out, 1"), (Values{{"--output", "out,"}, {"id", "1"}}));
  EXPECT_EQ(ValuesOf("cancel --k8s-namespace= 1"), (Values{{"--k8s-namespace", ""}, {"id", "1"}}));
  EXPECT_EQ(ValuesOf("parse --force ,dir"), (Values{{"--force", "true"}, {"dir", ",dir"}}));
}

TEST(CommandLine, ConnectionFlagsStandBeforeAnyCommandAndAfterOneThatConnects) {
  EXPECT_EQ(ValuesOf("--port 1 status --port 2"), (Values{{"--port", "2"}}));
  EXPECT_EQ(ValuesOf("--certs-dir c certs inspect"), (Values{{"--certs-dir", "c"}}));
  EXPECT_THAT(ErrorOf("parse --port 1"), HasSubstr("'--port' was not expected"));
  EXPECT_THAT(ErrorOf("--all status"), HasSubstr("'--all' was not expected"));
}

TEST(CommandLine, NamesTheFirstMistakeAndStillFindsJson) {
  for (const auto& [text, error] : Values{
           {"", "name a command: nputrace, status"},
           {"certs", "name a command: init, issue, revoke, inspect; see 'npuctl certs --help'"},
           {"analyze sumary x", "'sumary' was not expected; did you mean summary?"},
           {"nputrace --iteration 2", "'--iteration' was not expected; did you mean --iterations?"},
           {"nputrace --iterations", "--iterations needs a value"},
           {"nputrace --id --wait", "--id needs a value"},
           {"nputrace --wait=maybe", "--wait: 'maybe' is not one of true, false"},
           {"cancel 1 2", "'2' was not expected; see 'npuctl cancel --help'"},
           {"run python", "the command to run goes after '--'"},
           {"run", "give the command to run after '--'"}}) {
    EXPECT_THAT(ErrorOf(text), HasSubstr(error));
    EXPECT_THAT(ErrorOf(text + " --json"), HasSubstr(error));
    EXPECT_TRUE(Parse(text + " --JSON=yes").arguments.json()) << text;
  }
  EXPECT_EQ(ErrorOf("status -- x"), "'npuctl status' takes nothing after '--'");
}

TEST(CommandLine, HelpIsForTheCommandThatIsNamed) {
  for (const char* text : {"help certs init", "--help certs init", "certs init -h"}) {
    const CommandLine line = Parse(text);
    EXPECT_TRUE(line.arguments.Has("--help")) << text;
    EXPECT_EQ(line.command->name, "certs init");
  }
  EXPECT_EQ(ValuesOf("wait help"), (Values{{"id", "help"}}));
}

TEST(RequestFlags, OptionsAreSentAsTypedWithTheDaemonsWarnings) {
  Row warnings;
  const auto request = RequestFromFlags(
      Parse("nputrace --id a --iterations 2 --duration-ms 5 --rank-list 3,0-1").arguments,
      &warnings);
  ASSERT_TRUE(request.ok()) << request.status();
  EXPECT_EQ(request->options().duration_ms(), 5);
  EXPECT_FALSE(request->options().has_log_file());
  EXPECT_THAT(request->selector().rank_list(), ElementsAre(0, 1, 3));
  v1::StartCaptureRequest in_daemon = *request;
  EXPECT_EQ(Normalize(in_daemon).value().warnings, warnings);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("--duration-ms is ignored")));
}

TEST(RequestFlags, PidZeroMeansEveryProcess) {
  const auto request = RequestFromFlags(Parse("nputrace --iterations 1 --pids 7,00").arguments);
  EXPECT_THAT(request.value().selector().pids(), IsEmpty());
}

TEST(RequestFlags, RefusesWhatTheDaemonWould) {
  for (const auto& [flags, error] : Values{{"--id a/b --iterations 1", "a capture id is"},
                                           {"--with-stack", "specify how much to capture"},
                                           {"--iterations 0", "--iterations: it must be from 1"}}) {
    const absl::Status status = RequestFromFlags(Parse("nputrace " + flags).arguments).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status));
    EXPECT_THAT(ErrorText(status), HasSubstr(error));
  }
}

}  // namespace
}  // namespace npud
