#include "client/run/msprof.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>

#include "client/shell/output.h"
#include "common/api/validate.h"
#include "common/request/trace.h"

namespace npud {
namespace {

constexpr double kLeastStorageMb = 200;

constexpr std::pair<const char*, const char*> kMsprofSwitches[] = {
    {"profile_memory", "--task-memory=on"},
    {"l2_cache", "--l2=on"},
    {"msprof_tx", "--msproftx=on"},
    {"sys_io", "--sys-io-profiling=on"},
    {"sys_interconnection", "--sys-interconnection-profiling=on"}};

// `used` gets the options that were translated.
Row MsprofOptions(const request::OptionSet& trace, std::set<std::string>& used) {
  const auto take = [&](const char* name) {
    used.insert(name);
    return trace.Text(name);
  };
  const std::string level = take("profiler_level");
  const std::string metrics = take("aic_metrics");
  Row words = {"--output=" + take("log_file"), "--type=" + Lower(take("export_type")),
               absl::StrCat("--task-time=", level == "Level_none" ? "off"
                                            : level == "Level0"   ? "l0"
                                                                  : "l1")};
  if (level == "Level2") words.insert(words.end(), {"--runtime-api=on", "--aicpu=on"});
  words.emplace_back(metrics == "AiCoreNone" ? "--ai-core=off" : "--ai-core=on");
  if (metrics != "AiCoreNone") words.push_back("--aic-metrics=" + metrics);
  for (const auto& [name, flag] : kMsprofSwitches) {
    if (take(name) == "true") words.emplace_back(flag);
  }
  // msprof takes only one of the two lists, and only with its markers on.
  const char* domains =
      trace.Has("mstx_domain_include") ? "mstx_domain_include" : "mstx_domain_exclude";
  if (trace.IsOn("msprof_tx") && trace.Has(domains))
    words.push_back(request::FlagOf(domains) + "=" + take(domains));
  if (trace.Has("host_sys")) words.push_back("--host-sys=" + take("host_sys"));
  if (!take("duration_ms").empty())
    words.push_back(absl::StrCat("--duration=", (trace.Integer("duration_ms") + 999) / 1000));
  if (!take("storage_limit_mb").empty()) {
    words.push_back(
        absl::StrCat("--storage-limit=", std::llround(trace.Number("storage_limit_mb")), "MB"));
  }
  if (trace.IsOn("analyse")) used.insert("analyse");
  return words;
}

int64_t BytesBelow(const std::filesystem::path& folder) {
  int64_t bytes = 0;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end;
       !error && entry != end; entry.increment(error)) {
    std::error_code ignored;
    if (entry->is_regular_file(ignored)) bytes += static_cast<int64_t>(entry->file_size(ignored));
  }
  return bytes;
}

v1::RankResult CheckProfFolder(const std::string& folder) {
  int64_t raw = 0;
  int64_t parsed = 0;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("device_")) raw += BytesBelow(entry);
    if (name == "mindstudio_profiler_output") parsed += BytesBelow(entry);
    if (name.ends_with(".db") && entry.is_regular_file(error))
      parsed += static_cast<int64_t>(entry.file_size(error));
  }
  v1::RankResult rank;
  rank.set_backend("msprof");
  rank.set_path(folder);
  rank.set_size_bytes(BytesBelow(folder));
  rank.set_state(parsed > 0 ? v1::DONE : raw > 0 ? v1::PARTIAL : v1::FAILED);
  if (parsed == 0) {
    rank.set_error(raw > 0 ? "msprof did not export the data; try 'msprof --export=on --output=DIR'"
                           : "msprof recorded nothing from a device");
  }
  return rank;
}

std::set<std::string> MsprofFolders(const RunSettings& settings) {
  std::set<std::string> folders;
  std::error_code error;
  for (const auto& entry :
       std::filesystem::directory_iterator(settings.trace.Text("log_file"), error)) {
    if (entry.path().filename().string().starts_with("PROF_")) folders.insert(entry.path());
  }
  return folders;
}

}  // namespace

std::string FindMsprof() {
  if (std::string found = FindProgram("msprof"); !found.empty()) return found;
  for (const std::string& cann : {GetEnv("ASCEND_HOME_PATH"), GetEnv("ASCEND_TOOLKIT_HOME"),
                                  std::string("/usr/local/Ascend/cann"),
                                  std::string("/usr/local/Ascend/ascend-toolkit/latest")}) {
    std::string path = cann + "/tools/profiler/bin/msprof";
    if (!cann.empty() && access(path.c_str(), X_OK) == 0) return path;
  }
  return access("/var/msprof", X_OK) == 0 ? "/var/msprof" : "";  // On Ascend RC.
}

absl::StatusOr<Row> MsprofCommand(const RunSettings& settings, const Row& job, bool must_exist) {
  const request::OptionSet& trace = settings.trace;
  if (trace.Has("storage_limit_mb")) {
    if (trace.Number("storage_limit_mb") < kLeastStorageMb)
      return Invalid("msprof needs a limit of 200MB or more", "--storage-limit");
    PrintWarning("at --storage-limit, msprof deletes its oldest data and continues");
  }
  const std::string msprof = FindMsprof();
  if (msprof.empty() && must_exist) {
    return absl::NotFoundError(
        "msprof is neither on PATH nor in CANN's tools/profiler/bin; source CANN's set_env.sh");
  }
  std::set<std::string> used;
  Row words = MsprofOptions(trace, used);
  for (const std::string& name : settings.chosen) {
    const bool is_off = trace.Has(name) && trace.Text(name) == "false" && name != "analyse";
    if (!used.contains(name) && !is_off)
      PrintWarning(request::FlagOf(name) +
                   " is ignored: msprof does not support it with these settings");
  }
  words.insert(words.begin(), msprof.empty() ? "msprof" : msprof);
  words.insert(words.end(), job.begin(), job.end());
  return words;
}

absl::StatusOr<RunResult> RunWithMsprof(const RunSettings& settings, const Row& command) {
  const std::set<std::string> earlier = MsprofFolders(settings);
  const auto end = RunJob(command, {});
  if (!end.ok()) return end.status();
  v1::Capture capture;
  capture.set_id(NewCaptureId());
  for (const std::string& folder : MsprofFolders(settings)) {
    if (!earlier.contains(folder)) *capture.add_ranks() = CheckProfFolder(folder);
  }
  const std::string why_nothing = "msprof wrote no PROF_* folder in " +
                                  settings.trace.Text("log_file") +
                                  "; msprof's output above may show the cause";
  return RunResult{*end, LocalOutcome(std::move(capture), {}, why_nothing)};
}

}  // namespace npud
