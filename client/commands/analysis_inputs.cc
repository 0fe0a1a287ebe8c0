#include "client/commands/analysis_inputs.h"

#include <filesystem>

#include "client/capture/outcome.h"
#include "client/commands/commands.h"
#include "common/api/capture_state.h"
#include "common/api/wording.h"

namespace npud {
namespace {

Row PathsOfCapture(const std::string& id) {
  const auto fleet = OpenFleet({});
  if (!fleet.ok()) throw analysis::Error(ErrorText(fleet.status()));
  for (const auto& [host, list] : (*fleet)->AskAll(&DaemonConnection::List)) {
    if (!list.ok()) continue;
    const auto capture = std::ranges::find(list->captures(), Trim(id), &v1::Capture::id);
    if (capture == list->captures().end()) continue;
    for (const v1::RankResult& rank : capture->ranks()) {
      if (const absl::Status status = CheckNotReplaced(rank); !status.ok())
        throw analysis::Error(ErrorText(status));
    }
    if (Row paths = TracePaths(*capture); !paths.empty()) return paths;
    throw analysis::Error("capture " + capture->id() + " has no trace; see 'npuctl wait " +
                          capture->id() + "'");
  }
  throw analysis::Error(
      id + ": No such file or directory, and npud on this host has no capture with that id");
}

}  // namespace

analysis::Report AnalysisInputs::With(
    const std::function<analysis::Report(AnalysisInputs&)>& analysis) {
  AnalysisInputs inputs;
  try {
    analysis::Report report = analysis(inputs);
    if (inputs.archives_.empty()) return report;
    report.notes.insert(report.notes.end(), inputs.notes_.begin(), inputs.notes_.end());
    for (auto* texts : {&report.headlines, &report.notes}) {
      for (std::string& text : *texts) text = inputs.WithOwnNames(text);
    }
    inputs.RestoreNames(report.json);
    return report;
  } catch (const analysis::Error& error) {
    std::vector<std::string> texts = {inputs.WithOwnNames(error.what())};
    texts.insert(texts.end(), inputs.notes_.begin(), inputs.notes_.end());
    throw analysis::Error(Join(texts, "; "));
  }
}

std::vector<std::string> AnalysisInputs::PathsOf(const std::string& input) {
  std::error_code ignored;
  if (!std::filesystem::exists(input, ignored))
    return input.find('/') != std::string::npos ? Row{input} : PathsOfCapture(input);
  if (!analysis::IsArchive(input)) return {input};
  const analysis::UnpackedArchive& archive = archives_.emplace_back(input);
  if (archive.left_out() > 0) {
    notes_.push_back(input + " has " + Counted(archive.left_out(), "link") +
                     "; links are skipped, so create the archive with 'tar -h --hard-dereference' "
                     "to include the linked files");
  }
  return {archive.Content()};
}

std::string AnalysisInputs::WithOwnNames(std::string text) const {
  for (const analysis::UnpackedArchive& archive : archives_) text = archive.WithOwnName(text);
  return text;
}

void AnalysisInputs::RestoreNames(analysis::Json& json) const {
  if (json.is_string()) json = WithOwnNames(json);
  if (!json.is_structured()) return;
  for (analysis::Json& each : json) RestoreNames(each);
}

}  // namespace npud
