// --metric-log-dir: npu-monitor's records as TensorBoard events, in msMonitor's layout.
#pragma once

#include <map>
#include <memory>
#include <set>

#include "common/dyno/fabric.h"
#include "daemon/dyno/event_file.h"
#include "daemon/system/worker_pool.h"

namespace npud {

// Loop thread only. The files are written on a worker, so a slow disk holds up nothing.
class MetricLog {
 public:
  // Makes the folder, and checks that it can be written.
  static absl::Status Prepare(const std::string& folder);

  MetricLog(std::string folder, WorkerPool& workers)
      : folder_(std::move(folder)), workers_(workers) {}

  void Add(const dyno::fabric::Record& record);

 private:
  void WriteWaiting();
  // Logs the first of a run of problems.
  void WarnOnce(const std::string& problem);

  const std::filesystem::path folder_;
  WorkerPool& workers_;
  std::set<std::pair<std::string, std::string>> series_;  // Each has a run's name and a tag.
  std::map<std::string, std::shared_ptr<EventFile>> files_;
  std::map<std::shared_ptr<EventFile>, std::vector<Scalar>> waiting_;
  size_t waiting_count_ = 0;
  bool is_writing_ = false;
  std::string last_problem_;
};

}  // namespace npud
