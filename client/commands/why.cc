#include <fcntl.h>

#include <cstring>
#include <filesystem>

#include "analysis/reports/why_page.h"
#include "client/capture/start.h"
#include "client/commands/commands.h"
#include "client/commands/why_records.h"
#include "client/flags/trace_flags.h"
#include "client/views/analysis_output.h"
#include "client/views/why_output.h"
#include "common/api/option_text.h"

namespace npud {
namespace {

constexpr char kDefaultWindow[] = "10m";

absl::StatusOr<v1::RecordList> LoadRecords(const std::string& path, const std::string& job) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return absl::NotFoundError("cannot read " + path + ": " + std::strerror(errno));
  v1::RecordList list;
  if (!list.ParseFromFileDescriptor(file.get()) || list.records().empty()) {
    return absl::DataLossError(path + " is damaged, or was not written by 'npuctl why --save'");
  }
  auto& records = *list.mutable_records();
  const auto is_other = [&](const v1::Record& each) {
    return !job.empty() && each.process().job() != job;
  };
  records.erase(std::remove_if(records.begin(), records.end(), is_other), records.end());
  return list;
}

// Captures a few steps of all of the job's ranks, and analyses them.
absl::StatusOr<analysis::Report> CaptureAndAnalyse(const Arguments& arguments, Fleet& fleet,
                                                   const std::string& job) {
  auto request = RequestFromFlags({{{"--iterations", "3"}, {"--timeout", "10m"}, {"--job", job}}});
  if (!request.ok()) return request.status();
  request->set_reason("npuctl why --capture");
  request->mutable_options()->set_analyse(true);
  fleet.Narrow(*request->mutable_selector());
  const std::string& id = request->id();
  PrintNotice("capturing 3 steps of " + job + ", as capture " + id);
  const StartResult started = StartCapture(fleet, *request, false);
  const Outcome outcome = Follow(fleet, {id, started.replies, &request->selector()},
                                 [](const Progress&) { return true; });
  Row paths = TracePaths(outcome.capture);
  const std::string details = "; see '" + CommandPrefix(arguments) + " wait " + id + "'";
  if (paths.empty() || !MeetsGoal(outcome, Goal::kDone))
    return absl::FailedPreconditionError("the capture is incomplete" + details);
  std::error_code ignored;
  if (!std::ranges::all_of(
          paths, [&](const std::string& path) { return std::filesystem::exists(path, ignored); })) {
    const auto [fetched, code] = FetchAndReport(arguments, fleet, id, "why-" + id);
    if (code != kSucceeded)
      return absl::FailedPreconditionError("its files could not all be fetched" + details);
    paths = fetched.paths;
  }
  return RunAnalysis([&] { return analysis::Summarize({paths}, ""); });
}

// Adds to `json`, and returns the report if there is one.
std::optional<analysis::Report> AddCapture(const Arguments& arguments, Fleet& fleet,
                                           const why::Answer& answer, Json& json) {
  const bool makes_steps =
      answer.state == why::JobState::kHealthy || answer.state == why::JobState::kSlow;
  const auto needs_capture = [](const why::Finding& each) {
    return each.needs_capture || each.cause == why::Cause::kUnknown;
  };
  absl::StatusOr<analysis::Report> report =
      !makes_steps ? absl::FailedPreconditionError("it makes no steps")
      : !answer.findings.empty() && std::ranges::none_of(answer.findings, needs_capture)
          ? absl::FailedPreconditionError("the cause is on a host, so none is needed")
          : CaptureAndAnalyse(arguments, fleet, answer.job);
  json["capture"] =
      report.ok() ? ReportAsJson(*report) : Json{{"error", ErrorText(report.status())}};
  if (report.ok()) return *std::move(report);
  PrintNotice("no capture of " + answer.job + ": " + ErrorText(report.status()));
  return std::nullopt;
}

absl::Status WriteFiles(const Arguments& arguments, const WhyRecords& source,
                        std::vector<why::Answer> answers,
                        const std::map<std::string, analysis::Report>& captured) {
  // The page's reader does not see stderr.
  for (const std::string& error : DescribeErrors(source.errors()))
    answers[0].notes.push_back("npuctl could not read " + error);
  const auto report = RunAnalysis([&] {
    analysis::Report written;
    if (arguments.Has("--output"))
      analysis::WriteWhyPage(arguments.Get("--output"), answers, captured, written);
    if (!arguments.Has("--save")) return written;
    v1::RecordList list;
    for (const v1::Record* record : source.records()) *list.add_records() = *record;
    analysis::WriteTextFile(arguments.Get("--save"), list.SerializeAsString(), written);
    return written;
  });
  if (!report.ok()) return report.status();
  for (const std::string& file : report->files) PrintNotice("wrote " + file);
  return absl::OkStatus();
}

CommandResult RunWhy(const Arguments& arguments) {
  const auto last_s = ParseSeconds(arguments.Get("--last", kDefaultWindow));
  if (!last_s.ok()) return Invalid(last_s.error(), "--last");
  if (*last_s <= 0) return Invalid("--last must be more than 0, as in 10m");
  if (arguments.Has("--load") && arguments.IsOn("--capture"))
    return Invalid("--capture needs a running job, so it cannot go with --load");
  const auto typed = OptionsFromFlags(arguments, request::SelectorTable());
  if (!typed.ok()) return typed.status();
  v1::Selector selector;
  Store(*typed, selector);
  const why::Options options{*last_s, arguments.Has("--output"), selector};
  selector.clear_role();  // The other roles tell which ranks are not missing.
  const absl::StatusOr<Fleet*> fleet = arguments.Has("--load") ? nullptr : OpenFleet(arguments);
  if (!fleet.ok()) return fleet.status();
  auto saved =
      *fleet != nullptr ? v1::RecordList() : LoadRecords(arguments.Get("--load"), selector.job());
  if (!saved.ok()) return saved.status();
  WhyRecords source = *fleet != nullptr
                          ? WhyRecords(**fleet, selector, *last_s, arguments.Has("--save"))
                          : WhyRecords(*std::move(saved));
  const auto answers = source.Explain(options);
  const std::vector<HostError>& errors = source.errors();
  const std::vector<const v1::Record*>& records = source.records();
  if (records.empty() && errors.empty() && selector.ByteSizeLong() > 0) {
    return absl::NotFoundError(
        "no host has that job, running or ended; 'npuctl status' and 'npuctl why' name the jobs");
  }
  if (answers.empty() && errors.empty() && !options.selector.role().empty())
    return absl::NotFoundError("no process has that --role; 'npuctl status' names the roles");

  Json json = {{"jobs", Json::array()}};
  if (!arguments.json()) std::ranges::for_each(AnswerLines(answers), PrintLine);
  std::fflush(stdout);
  std::map<std::string, analysis::Report> captured;
  for (const why::Answer& answer : answers) {
    Json& job = json["jobs"].emplace_back(AnswerAsJson(answer));
    const auto report = arguments.IsOn("--capture") && !answer.is_earlier_run
                            ? AddCapture(arguments, **fleet, answer, job)
                            : std::nullopt;
    if (!report) continue;
    captured[answer.job] = *report;
    if (arguments.json()) continue;
    PrintLine("");
    PrintReport(*report);
  }
  const bool writes = !answers.empty() && (arguments.Has("--output") || arguments.Has("--save"));
  if (const absl::Status status =
          writes ? WriteFiles(arguments, source, answers, captured) : absl::OkStatus();
      !status.ok())
    return status;
  const ExitCode code = PrintResult(arguments, json, {}, errors, source.host_count(),
                                    answers.empty() ? kNoJobs : nullptr);
  return answers.empty() ? code : kSucceeded;
}

}  // namespace

Row WhyLines(Fleet& fleet) {
  WhyRecords source(fleet, {}, why::Options().last_s, /*keeps_all=*/false);
  Row lines = AnswerLines(source.Explain({}));
  std::ranges::move(DescribeErrors(source.errors()), std::back_inserter(lines));
  return lines;
}

Command WhyCommand() {
  std::vector<Flag> flags = FlagsOf(request::SelectorTable());
  // A rank can only be judged beside its peers.
  std::erase_if(flags, [](const Flag& flag) {
    return !flag.name.starts_with("--job") && flag.name != "--role";
  });
  return {
      "why", "Say why a job is slow, hung or dead: the rank, the cause and the line",
      flags +
          std::vector<Flag>{
              {"--last", "TIME",
               std::string("Look at the steps of this much recent time (default: ") +
                   kDefaultWindow + ")"},
              {"--capture", "", "If no host is the cause, capture 3 steps and add their analysis"},
              {"--output", "PAGE", "Write a page with a heat map and flame graphs", "Options",
               "-o"},
              {"--save", "FILE", "Save the ranks' records in this file"},
              {"--load", "FILE", "Analyse saved records instead of asking the hosts"}},
      "  npuctl why\n"
      "  npuctl why --certs-dir certs --slurm-job 4242 --last 1h -o why.html",
      RunWhy};
}

}  // namespace npud
