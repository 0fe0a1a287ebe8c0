#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <filesystem>

#include "analysis/readers/input.h"
#include "analysis/readers/sources.h"
#include "client/commands/analysis_inputs.h"
#include "client/commands/commands.h"
#include "client/commands/msprof_analyze.h"
#include "client/views/analysis_output.h"

namespace npud {
namespace {

std::string InputOf(const Arguments& arguments) {
  return arguments.Get("--profiling-path", arguments.Get("dir"));
}

std::string FolderOf(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return path;
  return std::filesystem::absolute(path, ignored).parent_path();
}

analysis::Query QueryOf(const Arguments& arguments, Row paths) {
  return {std::move(paths), Trim(arguments.Get("--role")),
          SplitList(arguments.Get("--communication-names"))};
}

// Where the results of `query` go unless the user says: beside the traces.
std::string OutputOf(const Arguments& arguments, const analysis::Query& query) {
  const std::string input = InputOf(arguments);
  std::error_code ignored;
  return arguments.Get("--output-path",
                       std::filesystem::exists(input, ignored)
                           ? FolderOf(input)
                           : std::filesystem::path(query.paths[0]).parent_path().string());
}

absl::StatusOr<std::optional<int32_t>> StepOf(const Arguments& arguments, const std::string& flag) {
  if (!arguments.Has(flag)) return std::nullopt;
  const auto step = ParseInteger(arguments.Get(flag));
  if (!step.ok()) return Invalid(step.error(), flag);
  if (*step < 0 || *step > INT32_MAX) return Invalid("a step number must be 0 or more", flag);
  return static_cast<int32_t>(*step);
}

CommandResult ShowAnalysis(const Arguments& arguments,
                           const std::function<analysis::Report(AnalysisInputs&)>& analysis) {
  if (InputOf(arguments).empty()) return Invalid("specify the traces with -d DIR");
  const auto report = RunAnalysis([&] { return AnalysisInputs::With(analysis); });
  if (!report.ok()) return report.status();
  arguments.json() ? PrintJson(ReportAsJson(*report)) : PrintReport(*report);
  return kSucceeded;
}

CommandResult ShowAnalysis(
    const Arguments& arguments,
    const std::function<analysis::Report(const analysis::Query&)>& analysis) {
  return ShowAnalysis(arguments, [&](AnalysisInputs& inputs) {
    return analysis(QueryOf(arguments, inputs.PathsOf(InputOf(arguments))));
  });
}

// msprof-analyze takes one folder.
std::string FolderForEngine(const Arguments& arguments, AnalysisInputs& inputs) {
  const std::string input = InputOf(arguments);
  return analysis::IsArchive(input) ? inputs.PathsOf(input)[0] : input;
}

absl::StatusOr<bool> UsesOtherEngine(const Arguments& arguments) {
  const auto engine = arguments.Choice("--engine", {"npuctl", "msprof-analyze"});
  return engine.ok() ? absl::StatusOr<bool>(*engine != "npuctl") : engine.status();
}

CommandResult RunSummary(const Arguments& arguments) {
  return ShowAnalysis(arguments, [&](const analysis::Query& query) {
    return analysis::Summarize(query, arguments.Get("--output-path"));
  });
}

CommandResult RunRecipe(const Arguments& arguments, const std::vector<int64_t>& ranks,
                        std::optional<int32_t> step) {
  Row words = {"cluster", "-m", Lower(Trim(arguments.Get("--mode", "all")))};
  if (!ranks.empty()) words.insert(words.end(), {"--rank_list", absl::StrJoin(ranks, ",")});
  if (step) words.insert(words.end(), {"--step_id", std::to_string(*step)});
  return ShowAnalysis(arguments, [&](AnalysisInputs& inputs) {
    return RunMsprofAnalyze(words, FolderForEngine(arguments, inputs),
                            arguments.Get("--output-path", FolderOf(InputOf(arguments))),
                            "cluster_analysis_output");
  });
}

CommandResult RunCluster(const Arguments& arguments) {
  const std::string rank_list = arguments.Get("--rank-list", "all");
  const auto ranks = Lower(Trim(rank_list)) == "all"
                         ? Expected<std::vector<int64_t>>(std::vector<int64_t>())
                         : ParseRanges(rank_list);
  if (!ranks.ok()) return Invalid(ranks.error(), "--rank-list");
  const auto step = StepOf(arguments, "--step-id");
  if (!step.ok()) return step.status();
  const auto is_other = UsesOtherEngine(arguments);
  if (!is_other.ok()) return is_other.status();
  if (*is_other) return RunRecipe(arguments, *ranks, *step);
  const auto mode =
      arguments.Choice("--mode", {"all", "communication_time", "communication_matrix"});
  if (!mode.ok())
    return Invalid(ErrorText(mode.status()) +
                   "; for the other modes of msprof-analyze, add --engine msprof-analyze");
  const analysis::ClusterOptions options{
      {*mode != "communication_matrix", *mode != "communication_time"}, *ranks, *step};
  return ShowAnalysis(arguments, [&](const analysis::Query& query) {
    return analysis::AnalyzeCluster(query, options, OutputOf(arguments, query));
  });
}

CommandResult RunCompare(const Arguments& arguments) {
  const std::string base = arguments.Get("--benchmark-profiling-path");
  if (base.empty()) return Invalid("specify the capture to compare against with -bp BASE");
  const auto base_step = StepOf(arguments, "--base-step");
  if (!base_step.ok()) return base_step.status();
  const auto step = StepOf(arguments, "--comparison-step");
  if (!step.ok()) return step.status();
  analysis::CompareOptions options{*base_step, *step};
  // msprof-analyze takes a Python dictionary.
  const Json names = analysis::ParseShallowJson(
      absl::StrReplaceAll(arguments.Get("--op-name-map", "{}"), {{"'", "\""}}));
  if (!names.is_object() || !std::all_of(names.begin(), names.end(), std::mem_fn(&Json::is_string)))
    return Invalid("write it as {'aten::old': 'aten::new'}", "--op-name-map");
  names.get_to(options.operator_names);
  const auto one_path = [](AnalysisInputs& inputs, const std::string& input) {
    const Row paths = inputs.PathsOf(input);
    if (paths.size() == 1) return paths[0];
    throw analysis::Error(
        "capture " + input +
        " has several ranks, but compare needs exactly one; specify one, such as " + paths[0]);
  };
  return ShowAnalysis(arguments, [&](AnalysisInputs& inputs) {
    return analysis::Compare(
        QueryOf(arguments, {one_path(inputs, base), one_path(inputs, InputOf(arguments))}), options,
        arguments.Get("--output-path", "."));
  });
}

CommandResult RunMerge(const Arguments& arguments) {
  return ShowAnalysis(arguments, [&](const analysis::Query& query) {
    std::string output = OutputOf(arguments, query);
    if (!output.ends_with(".json") && !output.ends_with(".gz"))
      output += std::string("/") + analysis::kMergedStem + ".json";
    return analysis::Merge(query, output);
  });
}

CommandResult RunAdvisor(const Arguments& arguments) {
  const auto topic = arguments.Choice("topic", {"all", "computation", "schedule"});
  if (!topic.ok()) return Invalid(ErrorText(topic.status()) + "; specify the folder with -d");
  const auto is_other = UsesOtherEngine(arguments);
  if (!is_other.ok()) return is_other.status();
  const std::string output = arguments.Get("--output-path", ".");
  if (*is_other) {
    return ShowAnalysis(arguments, [&](AnalysisInputs& inputs) {
      return RunMsprofAnalyze({"advisor", *topic}, FolderForEngine(arguments, inputs), output,
                              "mstt_advisor_");
    });
  }
  return ShowAnalysis(arguments, [&](const analysis::Query& query) {
    return analysis::Advise(query, *topic, output);
  });
}

}  // namespace

std::vector<Command> AnalyzeCommands() {
  const auto aliased = [](const char* name, const char* alias, const char* value,
                          const char* help) {
    return Flag{.name = name, .value_name = value, .help = help, .alias = alias};
  };
  const auto output = std::bind_front(aliased, "--output-path", "-o", "PATH");
  const Flag input = aliased("--profiling-path", "-d", "PATH",
                             "A trace, a folder or archive of traces, or a capture id");
  const auto positional = [&](const char* name, const char* value, const char* help) {
    return Flag{.name = name, .value_name = value, .help = help, .optional_with = input.name};
  };
  const Flag role = {"--role", "NAME", "Analyse only the traces of this role"};
  const Flag names = {
      "--communication-names", "LIST",
      "Also count a kernel as communication if its name contains one of these strings"};
  const Flag dir = positional("dir", "DIR", "The traces to analyse; the same as -d");
  std::vector<Command> commands = {
      {"analyze", "Analyse captures to find why a job is slow"},
      {"analyze summary",
       "Show the step time breakdown, top operators and peak memory of each rank",
       {dir, input, role, names,
        output("Folder for summary.html (default: do not write the file)")},
       "  npuctl analyze summary profiling_result",
       RunSummary},
      {"analyze cluster",
       "Find the slow rank, node or link, and write msprof-analyze's cluster files",
       {dir,
        input,
        role,
        names,
        output("Folder in which to create cluster_analysis_output (default: the input folder)"),
        aliased(
            "--mode", "-m", "NAME",
            "Which files to write: all, communication_time or communication_matrix (default: all)"),
        {"--rank-list", "LIST", "Analyse only these ranks (default: all)"},
        {"--step-id", "N", "Analyse only this step"},
        {"--engine", "NAME",
         "Analysis tool: npuctl, or msprof-analyze, which has more modes (default: npuctl)"}},
       "  npuctl analyze cluster -d traces -m all",
       RunCluster},
      {"analyze compare",
       "Compare the capture of one rank with a base capture",
       {aliased("--profiling-path", "-d", "PATH",
                "The capture to compare: the trace or folder of one rank"),
        aliased("--benchmark-profiling-path", "-bp", "PATH", "The base capture to compare against"),
        {"--base-step", "N", "Use only this step of the base capture"},
        {"--comparison-step", "N", "Use only this step of the capture given with -d"},
        {"--op-name-map", "MAP",
         "Operator names to treat as the same operator, for example {'aten::old': 'aten::new'}"},
        names,
        output("Folder for the Excel workbook and the HTML report (default: the current folder)")},
       "  npuctl analyze compare -d npu_ascend_pt -bp gpu.pt.trace.json.gz --output_path=out",
       RunCompare},
      {"analyze advisor",
       "List problems, ordered by time lost",
       {positional("topic", "NAME",
                   "Which checks to run: all, computation or schedule (default: all)"),
        input,
        role,
        names,
        output("Folder for the Excel workbook and the HTML report (default: the current folder)"),
        {"--engine", "NAME",
         "Analysis tool: npuctl, or msprof-analyze, which has more checks (default: npuctl)"}},
       "  npuctl analyze advisor all -d traces",
       RunAdvisor},
      {"analyze merge",
       "Write one timeline of all ranks, with their clocks aligned",
       {dir, input,
        output("A .json or .json.gz file, or a folder for npud_merged.json (default: the input "
               "folder)")},
       "  npuctl analyze merge traces",
       RunMerge}};
  for (Command& command : commands) command.is_local = true;
  return commands;
}

}  // namespace npud
