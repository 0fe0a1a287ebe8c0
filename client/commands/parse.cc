#include <absl/strings/str_cat.h>

#include <atomic>
#include <filesystem>
#include <future>
#include <nlohmann/json.hpp>
#include <thread>

#include "client/commands/commands.h"
#include "client/shell/output.h"
#include "client/shell/program.h"
#include "client/shell/progress.h"

namespace npud {
namespace {

constexpr int kMaxSearchDepth = 3;
constexpr std::chrono::hours kParseLimit{24};

bool IsRawCapture(const std::filesystem::path& path) {
  std::error_code error;
  return (path.string().ends_with("_ascend_pt") || path.string().ends_with("_ascend_ms")) &&
         std::filesystem::is_directory(path, error);
}

Row FindRawCaptures(const std::filesystem::path& root) {
  if (IsRawCapture(root)) return {root};
  Row found;
  std::error_code error;
  using Walk = std::filesystem::recursive_directory_iterator;
  for (Walk entry(root, std::filesystem::directory_options::skip_permission_denied, error);
       !error && entry != Walk(); entry.increment(error)) {
    const bool is_capture = IsRawCapture(entry->path());
    if (is_capture) found.push_back(entry->path());
    if (is_capture || entry.depth() == kMaxSearchDepth) entry.disable_recursion_pending();
  }
  std::sort(found.begin(), found.end());
  return found;
}

// Returns why it failed, or "".
std::string ParseOne(const Arguments& arguments, const std::string& capture) {
  const std::string python = arguments.Get("--python", DefaultPython());
  Row words = {python, "-m", "npushim.parse", capture};
  if (arguments.IsOn("--force")) words.emplace_back("--force");
  Environment unprofiled = {{"NPUD_ENABLE", "0"}};
  for (const char* name : {"MSMONITOR_USE_DAEMON", "KINETO_USE_DAEMON", "PROF_CONFIG_PATH",
                           "MS_PROFILER_OPTIONS", "PROFILING_MODE"}) {
    unprofiled[name] = "";
  }
  const auto result = RunProgram(words, kParseLimit, unprofiled);
  if (!result.ok()) return ErrorText(result.status());
  if (result->code == 0) return "";
  const std::string said = result->LastWords();
  if (said.find("No module named") == std::string::npos) return said;
  return said + "; name a Python that has npushim and the capture's framework with --python";
}

Row ParseAll(const Arguments& arguments, const Row& captures, int64_t at_a_time) {
  Row errors(captures.size());
  std::atomic<size_t> next = 0;
  std::atomic<size_t> ended = 0;
  std::vector<std::future<void>> parsers;
  while (std::ssize(parsers) < std::min(at_a_time, std::ssize(captures))) {
    parsers.push_back(std::async(std::launch::async, [&] {
      for (size_t i = next++; i < captures.size(); i = next++, ++ended)
        errors[i] = ParseOne(arguments, captures[i]);
    }));
  }
  ProgressDisplay display(arguments.json() ? stderr : stdout);
  for (const auto& parser : parsers) {
    do {
      display.Show(absl::StrCat("Parsing: ", ended.load(), " of ",
                                Counted(std::ssize(captures), "capture")));
    } while (parser.wait_for(std::chrono::milliseconds(200)) != std::future_status::ready);
  }
  return errors;
}

ExitCode RunParse(const Arguments& arguments) {
  const unsigned fallback = std::clamp(std::thread::hardware_concurrency() / 8, 2U, 8U);
  const auto jobs = ParseInteger(arguments.Get("--jobs", std::to_string(fallback)));
  if (!jobs.ok() || *jobs < 1 || *jobs > 256)
    return Fail(arguments, kUsage, "--jobs must be from 1 to 256");
  if (!arguments.Has("dir"))
    return Fail(arguments, kUsage, "name the folder, as in: npuctl parse profiling_result");
  std::error_code error;
  const auto root = std::filesystem::canonical(arguments.Get("dir"), error);
  const Row captures = error ? Row() : FindRawCaptures(root);
  if (captures.empty()) {
    return Fail(arguments, kFailed,
                arguments.Get("dir") + ": " +
                    (error ? error.message()
                           : "it holds no *_ascend_pt or *_ascend_ms folder; a PyTorch trace needs "
                             "no parsing"));
  }
  const Row errors = ParseAll(arguments, captures, *jobs);
  Json list = Json::array();
  std::vector<Row> rows = {{"STATE", "PATH", "REASON"}};
  for (size_t i = 0; i < captures.size(); ++i) {
    const char* state = errors[i].empty() ? "done" : "failed";
    list.push_back({{"path", captures[i]}, {"state", state}, {"error", TextOrNull(errors[i])}});
    rows.push_back({state, captures[i], errors[i]});
  }
  arguments.json() ? PrintJson({{"captures", list}}) : PrintTable(rows);
  const auto done = std::count(errors.begin(), errors.end(), "");
  return done == std::ssize(captures) ? kSucceeded : done > 0 ? kPartial : kFailed;
}

}  // namespace

Command ParseCommand() {
  return {.name = "parse",
          .summary = "Run the vendor's parser on raw Ascend captures, and check the results",
          .flags = {{"dir", "DIR", "A capture, or a folder that holds some"},
                    {"--jobs", "N", "How many to parse at a time (2 to 8, by the cores)"},
                    {"--python", "PATH", "A Python that has npushim and the framework (python3)"},
                    {"--force", "", "Also parse those whose results are sound"}},
          .examples = "  npuctl parse profiling_result",
          .run = RunParse,
          .is_local = true};
}

}  // namespace npud
