#include <absl/strings/str_cat.h>

#include <filesystem>
#include <thread>

#include "client/base/parallel.h"
#include "client/base/program.h"
#include "client/commands/commands.h"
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
  std::ranges::sort(found);
  return found;
}

absl::Status ParseOne(const Arguments& arguments, const std::string& capture) {
  const std::string python = arguments.Get("--python", DefaultPython());
  Row words = {python, "-m", "npushim.parse", capture};
  if (arguments.IsOn("--force")) words.emplace_back("--force");
  Environment unprofiled = {{"NPUD_ENABLE", "0"}};
  for (const char* name : {"MSMONITOR_USE_DAEMON", "KINETO_USE_DAEMON", "PROF_CONFIG_PATH",
                           "MS_PROFILER_OPTIONS", "PROFILING_MODE"}) {
    unprofiled[name] = "";
  }
  const auto result = RunProgram(words, kParseLimit, unprofiled);
  if (!result.ok() || result->code == 0) return result.status();
  const std::string said = result->LastLine();
  if (said.find("No module named") == std::string::npos) return absl::UnknownError(said);
  return absl::NotFoundError(
      said + "; use --python to choose a Python that has npushim and the framework of the capture");
}

std::vector<absl::Status> ParseAll(const Arguments& arguments, const Row& captures, int at_a_time) {
  std::vector<absl::Status> results(captures.size());
  std::atomic<size_t> ended = 0;
  ProgressDisplay display(arguments.json() ? stderr : stdout);
  const auto parse = [&](size_t index) {
    results[index] = ParseOne(arguments, captures[index]);
    ++ended;
  };
  const auto show = [&] {
    display.Show(
        absl::StrCat("Parsing: ", ended.load(), " of ", Counted(std::ssize(captures), "capture")));
  };
  show();
  ParallelFor(captures.size(), at_a_time, parse, show);
  return results;
}

CommandResult RunParse(const Arguments& arguments) {
  const auto cores = static_cast<int>(std::thread::hardware_concurrency());
  const auto jobs = arguments.Count("--jobs", std::clamp(cores / 8, 2, 8), 256);
  if (!jobs.ok()) return jobs.status();
  if (!arguments.Has("dir"))
    return Invalid("specify the folder, for example: npuctl parse profiling_result");
  std::error_code error;
  const auto root = std::filesystem::canonical(arguments.Get("dir"), error);
  const Row captures = error ? Row() : FindRawCaptures(root);
  if (captures.empty()) {
    const char* none =
        "it contains no *_ascend_pt or *_ascend_ms folder; a PyTorch trace needs no parsing";
    return absl::NotFoundError(arguments.Get("dir") + ": " + (error ? error.message() : none));
  }
  const std::vector<absl::Status> results = ParseAll(arguments, captures, *jobs);
  Json list = Json::array();
  std::vector<Row> rows = {{"STATE", "PATH", "REASON"}};
  for (size_t i = 0; i < captures.size(); ++i) {
    const char* state = results[i].ok() ? "done" : "failed";
    list.push_back({{"path", captures[i]}, {"state", state}, {"error", ErrorOrNull(results[i])}});
    rows.push_back({state, captures[i], ErrorText(results[i])});
  }
  PrintResult(arguments, {{"captures", list}}, FormatTable(rows));
  const auto done = std::ranges::count_if(results, &absl::Status::ok);
  return done == std::ssize(captures) ? kSucceeded : done > 0 ? kPartial : kFailed;
}

}  // namespace

Command ParseCommand() {
  return {.name = "parse",
          .summary = "Run the Ascend parser on raw captures, and check the results",
          .flags = {{"dir", "DIR", "A capture folder, or a folder that contains captures"},
                    {"--jobs", "N",
                     "Number of captures to parse in parallel (default: 2 to 8, depending on the "
                     "CPU cores)"},
                    {"--python", "PATH",
                     "Python interpreter that has npushim and the framework (default: python3)"},
                    {"--force", "", "Also parse captures that already have valid results"}},
          .examples = "  npuctl parse profiling_result",
          .run = RunParse,
          .is_local = true};
}

}  // namespace npud
