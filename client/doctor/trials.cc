#include <absl/strings/str_cat.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "client/base/program.h"
#include "client/doctor/cann.h"
#include "client/doctor/checks.h"
#include "client/views/analysis_output.h"

namespace npud {
namespace {

constexpr std::chrono::minutes kSelfTestLimit{20};
constexpr size_t kMaxReportedOutputBytes = 4000;
constexpr size_t kSelfTestSteps = 2;

// The job writes a line when it knows its versions, and before and after each trial.
struct Journal {
  Json facts = Json::object();
  std::vector<Json> trials;
};

Journal ReadJournal(const std::string& path) {
  Journal journal;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    Json entry = Json::parse(line, nullptr, false);
    if (!entry.is_object()) continue;
    if (!entry.contains("trial")) {
      journal.facts = std::move(entry);
    } else if (entry.contains("passed") && !journal.trials.empty()) {
      journal.trials.back() = std::move(entry);
    } else {
      journal.trials.push_back(std::move(entry));
    }
  }
  return journal;
}

Json AnalyseTrial(const Json& trial, bool on_accelerator) {
  Json result = {{"trial", "analysis of " + trial.value("trial", "")}, {"passed", false}};
  const auto report =
      RunAnalysis([&] { return analysis::Summarize({.paths = {trial.value("path", "")}}, ""); });
  if (!report.ok()) {
    result["detail"] = ErrorText(report.status());
    return result;
  }
  const analysis::Json& rank = report->json["ranks"][0];
  const size_t steps = rank["steps"].size();
  const size_t found = rank[on_accelerator ? "top_kernels" : "top_operators"].size();
  result["passed"] = found > 0 && (steps == kSelfTestSteps || !trial.value("has_labels", true));
  result["detail"] =
      absl::StrCat("the summary has ", Counted(static_cast<int64_t>(steps), "step"), " and ", found,
                   on_accelerator ? " kernel" : " operator", found == 1 ? " name" : " names");
  result["steps"] = rank["steps"];
  return result;
}

Json HostVersions() {
  return {{"npuctl", NPUD_VERSION},
          {"linux", Uname().release},
          {"machine", Uname().machine},
          {"cann", TextOrNull(CannVersion())},
          {"driver", TextOrNull(DriverVersion())}};
}

// A shim from before the journal makes one capture, and prints how that went.
std::optional<Json> AnswerOfOlderShim(const ProgramResult& result) {
  const Row lines = SplitList(result.out, '\n');
  for (auto line = lines.rbegin(); line != lines.rend(); ++line) {
    if (Json answer = Json::parse(*line, nullptr, false); answer.contains("passed")) return answer;
  }
  return std::nullopt;
}

SelfTestResult TryIn(const std::string& folder, const std::string& python) {
  const auto job = RunProgram({python, "-m", "npushim._own.self_test", folder}, kSelfTestLimit,
                              {{"NPUD_ENABLE", "1"}, {"NPUD_RUN", ""}, {"NPUD_CONFIG_DIR", ""}});
  Journal journal = ReadJournal(folder + "/journal");
  std::vector<Json>& trials = journal.trials;
  const std::string device = journal.facts.value("device", "");
  SelfTestResult result{.on_accelerator = !device.empty() && device != "cpu"};
  for (size_t i = 0, count = trials.size(); i < count; ++i) {
    if (trials[i].value("passed", false) && trials[i].value("is_readable", false)) {
      trials.push_back(AnalyseTrial(trials[i], result.on_accelerator));
    }
  }

  absl::Status ending = job.status();
  if (job.ok() && job->code != 0)
    ending =
        absl::UnknownError(absl::StrCat("the job exited with ", job->code, ": ", job->LastLine()));
  Row failed;
  for (Json& trial : trials) {
    if (!trial.contains("passed")) trial.update({{"passed", false}, {"detail", ErrorText(ending)}});
    for (const char* key : {"is_readable", "has_labels", "path"}) trial.erase(key);
    const bool passed = trial.value("passed", false);
    if (!passed) failed.push_back(trial.value("trial", ""));
    result.findings.push_back({"self-test: " + trial.value("trial", ""),
                               passed ? Health::kOk : Health::kFailed, trial.value("detail", ""),
                               passed ? "" : "see 'self-test' below"});
  }
  std::string detail =
      !failed.empty() ? "on the " + device + ", these tests failed: " + Join(failed, ", ")
      : !ending.ok()  ? ErrorText(ending)
                      : absl::StrCat("captured and checked 2 steps on the ", device);
  result.passed = failed.empty() && ending.ok();
  if (result.passed && trials.empty()) {
    const Json answer = AnswerOfOlderShim(*job).value_or(Json::object());
    result.passed = answer.value("passed", false);
    detail =
        answer.value("detail", "the job reported no result") + "; a newer npushim runs more tests";
  }
  result.findings.push_back(
      {"self-test", result.passed ? Health::kOk : Health::kFailed, detail,
       result.passed ? ""
                     : "fix the other findings first; if it still fails, attach the report to a "
                       "bug report"});

  Json versions = HostVersions();
  versions.update(journal.facts.value("versions", Json::object()));
  const std::string output = job.ok() && !result.passed ? job->out + job->error : "";
  result.report = {{"passed", result.passed},
                   {"device", TextOrNull(device)},
                   {"versions", versions},
                   {"trials", trials},
                   {"end_of_job_output",
                    TextOrNull(ValidUtf8(output.substr(
                        output.size() - std::min(output.size(), kMaxReportedOutputBytes))))}};
  return result;
}

}  // namespace

SelfTestResult SelfTest(const std::string& python) {
  const std::string parent = GetEnv("TMPDIR").empty() ? "/tmp" : GetEnv("TMPDIR");
  std::string folder = parent + "/npud-self-test-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    return {.findings = {{"self-test", Health::kFailed,
                          "cannot make a folder in " + parent + ": " + std::strerror(errno),
                          "set TMPDIR to a folder that you can write to"}},
            .report = {{"passed", false}}};
  }
  SelfTestResult result = TryIn(folder, python);
  std::error_code error;
  std::filesystem::remove_all(folder, error);
  return result;
}

}  // namespace npud
