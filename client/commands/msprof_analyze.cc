#include "client/commands/msprof_analyze.h"

#include <filesystem>

#include "client/base/program.h"
#include "common/api/status.h"
#include "common/base/text.h"

namespace npud {
namespace {

constexpr std::chrono::hours kEngineLimit{24};

std::map<std::string, std::filesystem::file_time_type> ResultFiles(const std::string& output,
                                                                   const std::string& result) {
  const std::filesystem::path start = std::filesystem::path(output) / result;
  std::map<std::string, std::filesystem::file_time_type> files;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(start.parent_path(), error), end;
       entry != end; entry.increment(error)) {
    if (!entry->path().string().starts_with(start.string())) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file(error) && entry->file_size(error) > 0) {
      files[entry->path()] = entry->last_write_time(error);
    }
  }
  return files;
}

}  // namespace

// It exits with 0 when it has failed, so only a new file shows that it has worked.
analysis::Report RunMsprofAnalyze(std::vector<std::string> words, const std::string& input,
                                  const std::string& output, const std::string& wanted) {
  const auto earlier = ResultFiles(output, wanted);
  std::error_code ignored;
  std::filesystem::create_directories(output, ignored);
  words.insert(words.begin(), "msprof-analyze");
  words.insert(words.end(),
               {"-d", std::filesystem::absolute(input), "-o", std::filesystem::absolute(output)});
  const auto result = RunProgram(words, kEngineLimit);
  if (!result.ok())
    throw analysis::Error(ErrorText(result.status()) +
                          "; install it with 'pip install msprof-analyze'");
  analysis::Report report;
  for (const auto& [page, time] : ResultFiles(output, wanted)) {
    if (!earlier.contains(page) || earlier.at(page) != time) report.files.push_back(page);
  }
  for (const std::string& line : SplitList(result->out + "\n" + result->error, '\n')) {
    if (line.find("[ERROR]") != std::string::npos && report.notes.size() < 10)
      report.notes.push_back("msprof-analyze says: " + line);
  }
  if (result->code != 0 || report.files.empty()) {
    throw analysis::Error("msprof-analyze exited with " + std::to_string(result->code) +
                          (report.files.empty() ? " and wrote no report; " : "; ") +
                          (report.notes.empty() ? result->LastLine() : report.notes.front()));
  }
  report.headlines = SplitList(result->out, '\n');
  return report;
}

}  // namespace npud
