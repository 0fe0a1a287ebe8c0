#include "client/run/results.h"

#include <absl/strings/str_cat.h>
#include <sys/utsname.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "common/api/capture_state.h"
#include "common/api/option_text.h"
#include "common/api/validate.h"

namespace npud {
namespace {

// A backend's lack of an option is no news if the option was only one of run's defaults.
bool IsAboutDefault(const std::string& warning, const RunSettings& settings) {
  const auto& values = settings.trace.values();
  return std::any_of(values.begin(), values.end(), [&](const auto& option) {
    return !settings.chosen.contains(option.first) &&
           warning.starts_with(request::FlagOf(option.first) + " is ignored");
  });
}

v1::RankResult ReadResult(const Json& process, const Json& capture, const RunSettings& settings) {
  v1::RankResult rank;
  rank.set_pid(process.at("pid"));
  rank.set_rank(process.at("rank"));
  rank.set_backend(process.at("backend").get<std::string>());
  rank.set_state(ParseState(capture.at("state")).value_or(v1::FAILED));
  rank.set_steps_captured(capture.at("steps_captured"));
  rank.set_pause_ms(capture.at("pause_ms"));
  rank.set_parsing(capture.at("parsing"));
  if (!capture.at("start_step").is_null()) rank.set_start_step(capture["start_step"]);
  if (!capture.at("size_bytes").is_null()) rank.set_size_bytes(capture["size_bytes"]);
  if (!capture.at("path").is_null()) rank.set_path(capture["path"].get<std::string>());
  if (!capture.at("error").is_null()) rank.set_error(capture["error"].get<std::string>());
  for (const Json& warning : capture.at("warnings")) {
    if (!IsAboutDefault(warning, settings)) rank.add_warnings(warning.get<std::string>());
  }
  std::error_code error;
  if (!IsFinal(rank.state()) && !rank.parsing()) {
    rank.set_state(v1::FAILED);
    rank.set_error("the process died before its trace was written");
  } else if (rank.has_path() && !std::filesystem::exists(rank.path(), error)) {
    rank.set_state(v1::FAILED);
    rank.set_error("the trace was written, but is no longer there");
  }
  return rank;
}

}  // namespace

RunResults::RunResults(const RunSettings& settings) : settings_(settings), id_(NewCaptureId()) {
  std::error_code error;
  folder_ = std::filesystem::absolute(
      std::filesystem::temp_directory_path(error) / "npuctl-run-XXXXXX", error);
  if (mkdtemp(folder_.data()) == nullptr) folder_.clear();
}

RunResults::~RunResults() {
  std::error_code ignored;
  if (ok()) std::filesystem::remove_all(folder_, ignored);
}

Environment RunResults::ForJob() const {
  Json options = Json::object();
  for (const auto* set : {&settings_.trace, &settings_.schedule, &settings_.selector}) {
    for (const auto& [name, items] : set->values()) options[name] = set->Text(name);
  }
  const Json plan = {{"id", id_},
                     {"results", folder_},
                     {"mode", settings_.ModeName()},
                     {"function", settings_.function},
                     {"options", options}};
  return {{"NPUD_ENABLE", "1"},
          {"NPUD_RUN", plan.dump(-1, ' ', true, Json::error_handler_t::replace)}};
}

Outcome RunResults::Collect(int job_exit_code) const {
  v1::Capture capture;
  capture.set_id(id_);
  request::OptionSet trace = settings_.trace;
  if (settings_.schedule.Has("active"))
    std::ignore = trace.Set("iterations", settings_.schedule.Text("active"));
  Store(trace, *capture.mutable_options());
  int64_t processes = 0;
  int64_t most_steps = 0;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder_, error)) {
    if (entry.path().extension() != ".json") continue;
    ++processes;
    try {
      const Json process = Json::parse(std::ifstream(entry.path()));
      most_steps = std::max<int64_t>(most_steps, process.at("steps"));
      for (const Json& each : process.at("captures"))
        *capture.add_ranks() = ReadResult(process, each, settings_);
    } catch (const Json::exception&) {
      capture.add_warnings("the result of pid " + entry.path().stem().string() +
                           " cannot be read; is npushim as new as npuctl?");
    }
  }
  v1::Selector selector;
  Store(settings_.selector, selector);
  const bool failed_early = job_exit_code != 0 && most_steps == 0;
  return LocalOutcome(std::move(capture), selector,
                      failed_early ? absl::StrCat("nothing was captured: the job exited with ",
                                                  job_exit_code, " before its first step")
                                   : WhyNothing(processes, most_steps));
}

std::string RunResults::WhyNothing(int64_t processes, int64_t most_steps) const {
  if (processes == 0) {
    return "nothing was captured: the job never loaded the shim. It must import PyTorch or "
           "MindSpore, in a Python that has npushim ('pip install' it there) and is not started "
           "with -S or an emptied environment";
  }
  if (settings_.selector.Has("rank_list") &&
      (most_steps > 0 || settings_.mode == RunMode::kWhole)) {
    return "nothing was captured: no process had a rank in --rank-list, or it ended before the "
           "window";
  }
  if (settings_.mode == RunMode::kFunction) {
    return absl::StrCat("nothing was captured: ", settings_.function, " was called ",
                        Counted(most_steps, "time"), "; check its name, or lower --skip-first");
  }
  if (settings_.mode == RunMode::kWhole)
    return "nothing was captured: the job never used its framework or its device";
  return "nothing was captured: the job ended before the window, with no step that npushim could "
         "see. If it has no optimizer, use --mode whole, --function or NPUD_STEP_FN";
}

Outcome LocalOutcome(v1::Capture capture, const v1::Selector& selector,
                     const std::string& why_nothing) {
  utsname machine{};
  uname(&machine);
  if (capture.id().empty()) capture.set_id(NewCaptureId());
  auto& ranks = *capture.mutable_ranks();
  for (v1::RankResult& rank : ranks) rank.set_host(machine.nodename);
  if (ranks.empty()) {
    capture.set_state(v1::FAILED);
    return {
        .capture = capture, .errors = {{"", absl::NotFoundError(why_nothing)}}, .host_count = 1};
  }
  return Merge(capture.id(), {{"", capture}}, &selector);
}

}  // namespace npud
