#include "daemon/dyno/metric_log.h"

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <cstring>

#include "common/api/status.h"

namespace npud {
namespace {

constexpr size_t kMaxLoggedSeries = 4096;
constexpr size_t kMaxWaitingScalars = 1 << 16;

// The plugin's host is device -1, which some of its records hold in an unsigned number.
std::string RunOf(int64_t device) {
  return device == -1 || device == UINT32_MAX ? "device_host" : absl::StrCat("device_", device);
}

}  // namespace

absl::Status MetricLog::Prepare(const std::string& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK | X_OK) == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("--metric-log-dir: cannot write to ", folder, ": ",
                   error ? error.message() : std::strerror(errno),
                   "; choose a folder that npud's user can write to"));
}

void MetricLog::Add(const dyno::fabric::Record& record) {
  if (record.kind.empty() || !record.duration) return;
  const std::string run = RunOf(record.device);
  const std::string tag = record.kind == "Marker" ? "Marker/" + record.domain : record.kind;
  if (series_.size() >= kMaxLoggedSeries && !series_.contains({run, tag})) {
    return WarnOnce(absl::StrCat("there are over ", kMaxLoggedSeries, " series"));
  }
  if (waiting_count_ >= kMaxWaitingScalars) return WarnOnce("the disk is too slow");
  series_.emplace(run, tag);
  std::shared_ptr<EventFile>& file = files_[run];
  if (!file) file = std::make_shared<EventFile>(folder_ / run / "tfevents.pb");
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  waiting_[file].push_back({tag, *record.duration, std::chrono::duration<double>(now).count()});
  ++waiting_count_;
  WriteWaiting();
}

void MetricLog::WriteWaiting() {
  if (waiting_.empty() || std::exchange(is_writing_, true)) return;
  waiting_count_ = 0;
  workers_.Run([this, batch = std::exchange(waiting_, {})] {
    absl::Status status;
    for (const auto& [file, scalars] : batch) status.Update(file->Append(scalars));
    return [this, status] {
      is_writing_ = false;
      if (!status.ok()) WarnOnce(ErrorText(status));
      WriteWaiting();
    };
  });
}

void MetricLog::WarnOnce(const std::string& problem) {
  if (problem == std::exchange(last_problem_, problem)) return;
  spdlog::warn("--metric-log-dir is dropping records: {}", problem);
}

}  // namespace npud
