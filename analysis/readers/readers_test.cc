#include <gmock/gmock.h>
#include <zlib.h>

#include <random>

#include "analysis/readers/csv.h"
#include "analysis/readers/event_stream.h"
#include "analysis/readers/folders.h"
#include "analysis/readers/sources.h"
#include "tests/helpers/temp_folder.h"

namespace npud::analysis {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

std::string ErrorOf(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

std::string RandomText(std::mt19937& random, std::string_view alphabet, size_t max_size) {
  std::string text(random() % (max_size + 1), ' ');
  for (char& each : text) each = alphabet[random() % alphabet.size()];
  return text;
}

std::vector<std::string> EventNames(const std::string& path) {
  std::vector<std::string> names;
  ReadEvents(path, [&](JsonObject& event) { names.emplace_back(TextOf(event["name"])); });
  return names;
}

TEST(ParseMicroseconds, KeepsEveryNanosecondOfATimeSince1970) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 5000; ++round) {
    const Ns time = static_cast<Ns>(random() % 4'000'000'000'000'000'000);
    const std::string fraction = std::to_string(1000 + time % 1000).substr(1);
    ASSERT_EQ(ParseMicroseconds(std::to_string(time / 1000) + "." + fraction), time);
  }
}

TEST(ParseMicroseconds, TakesTheVendorsFormsAndNothingImplausible) {
  EXPECT_EQ(ParseMicroseconds("\"12.5\t\""), 12'500);
  EXPECT_EQ(ParseMicroseconds("1.0005"), 1001);
  EXPECT_EQ(ParseMicroseconds("-2e3"), -2'000'000);
  for (const char* text : {"", "\"\"", "N/A", "1.2.3", "nan", "1e300", "99999999999999999999999"})
    EXPECT_EQ(ParseMicroseconds(text), std::nullopt) << text;
}

TEST(ParseShallowJson, RefusesDeepNestingButNotBracketsInAString) {
  const std::string deep = std::string(65, '[') + std::string(65, ']');
  EXPECT_TRUE(ParseShallowJson(deep).is_null());
  EXPECT_TRUE(ParseShallowJson(deep.substr(1, 128)).is_array());
  EXPECT_TRUE(ParseShallowJson("[\"\\\"" + deep + "\"]").is_array());
}

std::vector<Source> FindSources(const std::string& path) {
  std::vector<std::string> notes;
  return analysis::FindSources(path, notes);
}

TEST(CsvReader, ReadsBackAnyQuotedCell) {
  const TempFolder folder;
  std::mt19937 random(2);
  std::vector<std::string> cells;
  std::string text = "\xEF\xBB\xBFRow, Name \r\n";
  while (text.size() < 600'000) {  // It takes several reads.
    text += std::to_string(cells.size()) + ",\"";
    for (const char each : cells.emplace_back("<" + RandomText(random, "a,\"\n \r", 90) + ">"))
      text.append(each == '"' ? 2 : 1, each);
    text += random() % 2 == 0 ? "\"\n" : "\"\r\n\r\n";
  }
  CsvReader table(folder.Write("table.csv", text));
  const size_t column = table.Require({"Op Name", "NAME"});
  for (size_t row = 0; row < cells.size(); ++row) {
    ASSERT_TRUE(table.NextRow());
    ASSERT_EQ(table.Number(table.Find({"row"})), row);
    ASSERT_EQ(table.Cell(column), cells[row]);
  }
  EXPECT_FALSE(table.NextRow());
}

TEST(CsvReader, SkipsAShortRowAndNamesWhatItCannotRead) {
  const TempFolder folder;
  CsvReader table(folder.Write("table.csv", "Name,Time\nshort\na,N/A\nb,soon\nc"));
  EXPECT_THAT(ErrorOf([&] { table.Require({"Step"}); }), HasSubstr("no column 'Step'"));
  ASSERT_TRUE(table.NextRow());
  EXPECT_EQ(table.short_rows(), 1);
  EXPECT_EQ(table.Number(1), std::nullopt);
  ASSERT_TRUE(table.NextRow());
  EXPECT_THAT(ErrorOf([&] { table.Number(1); }), HasSubstr("table.csv: row 4, time: "));
  EXPECT_THAT(ErrorOf([&] { table.NextRow(); }), HasSubstr("row 5 is truncated"));
}

TEST(ReadEvents, FindsEachEventWhateverItsStringsHold) {
  const TempFolder folder;
  std::mt19937 random(3);
  std::vector<std::string> names;
  std::string text = R"({"before": {"a": ["]"]}, "traceEvents": [)";
  while (text.size() < 600'000) {  // It takes several reads.
    if (!names.empty()) text += ",\n";
    const std::string name =
        Json(names.emplace_back(RandomText(random, "a{}[]\"\\,\n", 90))).dump();
    text += R"({"args": {"x": [)" + name + R"(]}, "name": )" + name + "}";
  }
  const std::string path = folder.Write("trace.json", text + R"(], "after": 7})");
  EXPECT_TRUE(EventNames(path) == names);
  EXPECT_EQ(ReadEvents(path, [](JsonObject&) {}).dump(), R"({"after":7,"before":{"a":["]"]}})");
}

// Some events have what looks like the end of an event inside them, and some are damaged.
TEST(ReadEvents, GivesTheSameEventsInBatchesAsOneAtATime) {
  const TempFolder folder;
  std::mt19937 random(5);
  for (const int one_in : {3, 3000, 30'000}) {
    std::string text = R"({"traceEvents": [{"name": "first"})";
    for (int number = 0; text.size() < 2'000'000; ++number) {
      const auto sometimes = [&](const char* part) { return random() % one_in == 0 ? part : ""; };
      text += R"(, {"ph": "X", "name": ")" + std::to_string(number) + sometimes("}, {") +
              (one_in > 3 ? sometimes("\t") : "") + '"' + sometimes(R"(, "a": [{}, {}])") + "}";
    }
    const std::string path = folder.Write("trace.json", text + R"(], "b": [{"name": "no"}, {}]})");
    const auto read = [&](bool in_batches) {
      std::vector<std::string> names;
      size_t batched = 0;
      int64_t damaged = 0;
      const BatchParser parse = [&](JsonArray events) {
        std::vector<std::string_view> batch;
        for (JsonObject event : events) batch.push_back(TextOf(event["name"]));
        return [&, batch] {
          names.insert(names.end(), batch.begin(), batch.end());
          batched += batch.size();
        };
      };
      ReadEvents(
          path, [&](JsonObject& event) { names.emplace_back(TextOf(event["name"])); }, &damaged,
          in_batches ? parse : nullptr);
      if (one_in == 30'000) {
        EXPECT_EQ(batched > 0, in_batches);
      }
      return std::pair(names, damaged);
    };
    EXPECT_TRUE(read(true) == read(false)) << one_in;
  }
}

TEST(ReadEvents, RefusesATraceThatIsCutAtAnyByte) {
  const TempFolder folder;
  const std::string text =
      R"({"v": 1, "traceEvents": [{"name": "a\"}"}, {"name": "b"}], "w": "x"})";
  EXPECT_THAT(EventNames(folder.Write("trace.json", text)), ElementsAre("a\"}", "b"));
  for (size_t size = 1; size < text.size(); ++size) {
    const std::string path = folder.Write("trace.json", text.substr(0, size));
    EXPECT_THAT(ErrorOf([&] { EventNames(path); }), StartsWith(path + ": the file is truncated"))
        << size;
  }
}

TEST(ReadEvents, ReadsGzipAndNoticesItsMissingEnd) {
  const TempFolder folder;
  const std::string path = folder / "trace.json.gz";
  gzFile file = gzopen(path.c_str(), "wb");
  gzputs(file, R"([{"name": "a"}])");
  gzclose(file);
  EXPECT_THAT(EventNames(path), ElementsAre("a"));
  std::filesystem::resize_file(path, std::filesystem::file_size(path) - 4);
  EXPECT_THAT(ErrorOf([&] { EventNames(path); }), HasSubstr("compressed data is truncated"));
}

// The kernel runs after the host has left the step that launched it.
constexpr char kKinetoTrace[] = R"({"distributedInfo": {"rank": 5}, "traceEvents": [
  {"ph": "X", "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "ts": 120, "dur": 30},
  {"ph": "X", "cat": "kernel", "name": "ncclAllReduce", "pid": 0, "tid": 8, "ts": 160, "dur": 5},
  {"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#3", "pid": 1, "ts": 10, "dur": 90},
  {"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#4", "pid": 1, "ts": 101, "dur": 90},
  {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "ts": 20, "dur": 10},
  {"ph": "s", "cat": "ac2g", "id": 1, "pid": 1, "ts": 25},
  {"ph": "f", "cat": "ac2g", "id": 1, "pid": 0, "tid": 7, "ts": 120}]})";

TEST(Load, GivesAKernelTheStepThatLaunchedIt) {
  const TempFolder folder;
  const Profile profile =
      Load(FindSources(folder.Write("rank9.json", kKinetoTrace))[0], Depth::kSummary);
  EXPECT_EQ(profile.rank, 5);
  EXPECT_EQ(profile.platform, Platform::kGpu);
  ASSERT_EQ(profile.on_device.size(), 2);
  EXPECT_EQ(profile.on_device[0].step, 3);
  EXPECT_EQ(profile.on_device[1].step, 4);
  EXPECT_EQ(profile.on_device[1].kind, Kind::kCollective);
}

TEST(Load, ADamagedTraceGivesOrderedSpansOrAnErrorThatNamesIt) {
  const TempFolder folder;
  std::mt19937 random(4);
  int refused = 0;
  constexpr int kRounds = 500;
  for (int round = 0; round < kRounds; ++round) {
    std::string text = kKinetoTrace;
    const std::string junk = RandomText(random, "\"\\,:[]{}9-e\x80", 2);
    const size_t at = random() % text.size();
    const std::string path = folder.Write("trace.json", text.replace(at, random() % 3, junk));
    try {
      const Profile profile = Load({.path = path, .timelines = {path}}, Depth::kEverything);
      Ns previous = INT64_MIN;
      for (const Span& span : profile.on_device) {
        ASSERT_LE(std::exchange(previous, span.start), span.start) << text;
        ASSERT_LE(span.start, span.end) << text;
      }
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), StartsWith(path + ": ")) << text;
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, kRounds);
}

TEST(FindSources, OrdersByNumberAndPassesOverItsOwnOutput) {
  const TempFolder folder;
  EXPECT_THAT(ErrorOf([&] { FindSources(folder.path()); }), HasSubstr("the folder has no *.json"));
  for (const char* name : {"rank10.json", "rank2.JSON", "deep/rank1.json.gz", ".hidden.json",
                           "npud_merged.json", "cluster_analysis_output/times.json", "notes.txt"})
    folder.Write(name, R"({"traceEvents": []})");
  folder.Write("renamed.json", R"({"npud_merged": 1})");
  std::vector<std::string> names;
  for (const Source& source : FindSources(folder.path())) names.push_back(BaseName(source.path));
  EXPECT_THAT(names, ElementsAre("rank2.JSON", "rank10.json", "rank1.json.gz"));
}

TEST(Newest, PrefersTheVendorsOwnNameToACopy) {
  const TempFolder folder;
  folder.Write("kernel_details_9.csv", "");
  const std::string later = folder.Write("kernel_details_10.csv", "");
  EXPECT_EQ(Newest(folder.path(), "kernel_details", ".csv"), later);
  const std::string own = folder.Write("kernel_details.csv", "");
  EXPECT_EQ(Newest(folder.path(), "kernel_details", ".csv"), own);
}

}  // namespace
}  // namespace npud::analysis
