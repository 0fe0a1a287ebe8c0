#include <filesystem>

#include "analysis/readers/sources.h"
#include "client/base/program.h"
#include "client/commands/commands.h"
#include "client/views/analysis_output.h"

namespace npud {
namespace {

constexpr std::chrono::hours kEngineLimit{24};

std::string InputOf(const Arguments& arguments) {
  return arguments.Get("--profiling-path", arguments.Get("dir"));
}

std::string FolderOf(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return path;
  return std::filesystem::absolute(path, ignored).parent_path();
}

CommandResult ShowAnalysis(const Arguments& arguments,
                           const std::function<analysis::Report()>& analysis) {
  if (InputOf(arguments).empty()) return Invalid("name the traces, with -d DIR");
  const auto report = RunAnalysis(analysis);
  if (!report.ok()) return report.status();
  arguments.json() ? PrintJson(ReportAsJson(*report)) : PrintReport(*report);
  return kSucceeded;
}

CommandResult RunSummary(const Arguments& arguments) {
  return ShowAnalysis(arguments, [&] {
    return analysis::Summarize({InputOf(arguments)}, arguments.Get("--output-path"),
                               Trim(arguments.Get("--role")));
  });
}

CommandResult RunCluster(const Arguments& arguments) {
  const auto mode =
      arguments.Choice("--mode", {"all", "communication_time", "communication_matrix"});
  if (!mode.ok()) return mode.status();
  const analysis::ClusterFiles wanted{*mode != "communication_matrix",
                                      *mode != "communication_time"};
  const std::string input = InputOf(arguments);
  return ShowAnalysis(arguments, [&] {
    return analysis::AnalyzeCluster(input, arguments.Get("--output-path", FolderOf(input)), wanted,
                                    Trim(arguments.Get("--role")));
  });
}

CommandResult RunCompare(const Arguments& arguments) {
  const std::string base = arguments.Get("--benchmark-profiling-path");
  if (base.empty()) return Invalid("name the capture to compare against, with -bp BASE");
  return ShowAnalysis(arguments, [&] {
    return analysis::Compare(InputOf(arguments), base, arguments.Get("--output-path", "."));
  });
}

CommandResult RunMerge(const Arguments& arguments) {
  const std::string input = InputOf(arguments);
  std::string output = arguments.Get("--output-path", FolderOf(input));
  if (!output.ends_with(".json") && !output.ends_with(".gz"))
    output += std::string("/") + analysis::kMergedStem + ".json";
  return ShowAnalysis(arguments, [&] { return analysis::Merge(input, output); });
}

std::map<std::string, std::filesystem::file_time_type> AdvisorPages(const std::string& folder) {
  std::map<std::string, std::filesystem::file_time_type> pages;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("mstt_advisor_") && name.ends_with(".html") && entry.file_size(error) > 0)
      pages[entry.path()] = entry.last_write_time(error);
  }
  return pages;
}

// It exits with 0 when it has failed, so only a new page shows that it has worked.
analysis::Report RunMsprofAnalyze(const Arguments& arguments, const std::string& topic,
                                  const std::string& output) {
  const auto earlier = AdvisorPages(output);
  std::error_code ignored;
  std::filesystem::create_directories(output, ignored);
  const auto result = RunProgram(
      {"msprof-analyze", "advisor", topic, "-d", std::filesystem::absolute(InputOf(arguments)),
       "-o", std::filesystem::absolute(output)},
      kEngineLimit);
  if (!result.ok())
    throw analysis::Error(ErrorText(result.status()) +
                          "; 'pip install msprof-analyze' provides it");
  analysis::Report report;
  for (const auto& [page, time] : AdvisorPages(output)) {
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

CommandResult RunAdvisor(const Arguments& arguments) {
  const auto topic = arguments.Choice("topic", {"all", "computation", "schedule"});
  if (!topic.ok()) return Invalid(ErrorText(topic.status()) + "; the folder goes after -d");
  const auto engine = arguments.Choice("--engine", {"npuctl", "msprof-analyze"});
  if (!engine.ok()) return engine.status();
  const std::string output = arguments.Get("--output-path", ".");
  return ShowAnalysis(arguments, [&] {
    return *engine == "npuctl"
               ? analysis::Advise(InputOf(arguments), *topic, output, Trim(arguments.Get("--role")))
               : RunMsprofAnalyze(arguments, *topic, output);
  });
}

}  // namespace

std::vector<Command> AnalyzeCommands() {
  const auto aliased = [](const char* name, const char* alias, const char* value,
                          const char* help) {
    return Flag{.name = name, .value_name = value, .help = help, .alias = alias};
  };
  const auto output = std::bind_front(aliased, "--output-path", "-o", "PATH");
  const Flag input =
      aliased("--profiling-path", "-d", "PATH", "A trace, a capture's folder, or a folder of many");
  const auto positional = [&](const char* name, const char* value, const char* help) {
    return Flag{.name = name, .value_name = value, .help = help, .optional_with = input.name};
  };
  const Flag role = {"--role", "NAME", "Only the traces of this role"};
  const Flag dir = positional("dir", "DIR", "The same as -d");
  std::vector<Command> commands = {
      {"analyze", "Find out from captures why a job is slow"},
      {"analyze summary",
       "Show where each rank's steps go, its top operators and its peak memory",
       {dir, input, role, output("A folder for summary.html (none)")},
       "  npuctl analyze summary profiling_result",
       RunSummary},
      {"analyze cluster",
       "Find the slow rank, node or link, and write msprof-analyze's cluster files",
       {dir, input, role, output("Where cluster_analysis_output goes (the input's folder)"),
        aliased("--mode", "-m", "NAME",
                "all (the default), communication_time or communication_matrix")},
       "  npuctl analyze cluster -d traces -m all",
       RunCluster},
      {"analyze compare",
       "Compare one rank's capture with another's",
       {aliased("--profiling-path", "-d", "PATH", "One rank's trace or folder"),
        aliased("--benchmark-profiling-path", "-bp", "PATH", "The base"),
        output("A folder for the workbook and the page (.)")},
       "  npuctl analyze compare -d npu_ascend_pt -bp gpu.pt.trace.json.gz --output_path=out",
       RunCompare},
      {"analyze advisor",
       "List problems, ordered by time lost",
       {positional("topic", "NAME", "all (the default), computation or schedule"),
        input,
        role,
        output("A folder for the page and the workbook (.)"),
        {"--engine", "NAME", "npuctl (the default), or msprof-analyze for its further checks"}},
       "  npuctl analyze advisor all -d traces",
       RunAdvisor},
      {"analyze merge",
       "Write one timeline of all ranks, with their clocks aligned",
       {dir, input,
        output("A .json or .json.gz file, or a folder for npud_merged.json (the input's)")},
       "  npuctl analyze merge traces",
       RunMerge}};
  for (Command& command : commands) command.is_local = true;
  return commands;
}

}  // namespace npud
