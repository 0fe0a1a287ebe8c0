#include "client/run/results.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include <filesystem>
#include <fstream>

#include "common/api/capture_state.h"
#include "common/api/option_text.h"
#include "common/api/validate.h"

namespace npud {
namespace {

// A backend's lack of an option is no news if the option was only one of run's defaults.
bool IsAboutDefault(const std::string& warning, const RunSettings& settings) {
  const auto& values = settings.trace.values();
  return std::ranges::any_of(values, [&](const auto& option) {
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
    rank.set_error("the trace was written, but the file no longer exists");
  }
  return rank;
}

std::string WhyNothing(const RunSettings& settings, int64_t processes, int64_t most_steps,
                       int job_exit_code) {
  if (job_exit_code != 0 && most_steps == 0)
    return absl::StrCat("the job exited with ", job_exit_code, " before its first step");
  if (processes == 0) {
    return "the job never loaded the shim. It must import PyTorch or "
           "MindSpore, in a Python that has npushim ('pip install' it there) and is not started "
           "with -S or an emptied environment";
  }
  if (settings.selector.Has("rank_list") && (most_steps > 0 || settings.mode == RunMode::kWhole)) {
    return "no process had a rank in --rank-list, or the process ended before the first step to "
           "capture";
  }
  if (settings.mode == RunMode::kFunction) {
    return absl::StrCat(settings.function, " was called ", Counted(most_steps, "time"),
                        "; check its name, or lower --skip-first");
  }
  if (settings.mode == RunMode::kWhole) return "the job never used its framework or its device";
  return "the job ended before the capture could start, and npushim saw no step. If the job has no "
         "optimizer, use --mode whole, --function or NPUD_STEP_FN";
}

Environment ShimEnvironment(const RunSettings& settings, const std::string& id,
                            const std::string& folder) {
  Json options = Json::object();
  for (const auto* set : {&settings.trace, &settings.schedule, &settings.selector}) {
    for (const auto& [name, items] : set->values()) options[name] = set->Text(name);
  }
  const Json plan = {{"id", id},
                     {"results", folder},
                     {"mode", settings.ModeName()},
                     {"function", settings.function},
                     {"options", options}};
  return {{"NPUD_ENABLE", "1"},
          {"NPUD_RUN", plan.dump(-1, ' ', true, Json::error_handler_t::replace)}};
}

Outcome ReadResults(const RunSettings& settings, const std::string& id, const std::string& folder,
                    int job_exit_code) {
  v1::Capture capture;
  capture.set_id(id);
  request::OptionSet trace = settings.trace;
  if (settings.schedule.Has("active"))
    std::ignore = trace.Set("iterations", settings.schedule.Text("active"));
  Store(trace, *capture.mutable_options());
  int64_t processes = 0;
  int64_t most_steps = 0;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (entry.path().extension() != ".json") continue;
    ++processes;
    try {
      const Json process = Json::parse(std::ifstream(entry.path()));
      most_steps = std::max<int64_t>(most_steps, process.at("steps"));
      for (const Json& each : process.at("captures"))
        *capture.add_ranks() = ReadResult(process, each, settings);
    } catch (const Json::exception&) {
      capture.add_warnings("the result of pid " + entry.path().stem().string() +
                           " cannot be read; check that npushim is not older than npuctl");
    }
  }
  v1::Selector selector;
  Store(settings.selector, selector);
  return LocalOutcome(
      std::move(capture), selector,
      "nothing was captured: " + WhyNothing(settings, processes, most_steps, job_exit_code));
}

}  // namespace

absl::StatusOr<RunResult> RunWithShim(const RunSettings& settings, const Row& job) {
  std::error_code error;
  std::string folder = std::filesystem::absolute(
      std::filesystem::temp_directory_path(error) / "npuctl-run-XXXXXX", error);
  if (mkdtemp(folder.data()) == nullptr)
    return absl::InternalError("cannot make a temporary folder; set TMPDIR");
  const absl::Cleanup remove_folder = [&] { std::filesystem::remove_all(folder, error); };
  const std::string id = NewCaptureId();
  const auto end = RunJob(job, ShimEnvironment(settings, id, folder));
  if (!end.ok()) return end.status();
  return RunResult{*end, ReadResults(settings, id, folder, end->code)};
}

Outcome LocalOutcome(v1::Capture capture, const v1::Selector& selector,
                     const std::string& why_nothing) {
  for (v1::RankResult& rank : *capture.mutable_ranks()) rank.set_host(Uname().nodename);
  Outcome outcome = Merge(capture.id(), {{"", capture}}, &selector);
  if (!capture.ranks().empty()) return outcome;
  outcome.capture.set_state(v1::FAILED);
  outcome.errors = {{"", absl::NotFoundError(why_nothing)}};
  return outcome;
}

}  // namespace npud
