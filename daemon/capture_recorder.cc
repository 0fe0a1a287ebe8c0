#include "daemon/capture_recorder.h"

#include <spdlog/spdlog.h>

#include "proto/status.h"

namespace npud {

absl::StatusOr<std::unique_ptr<CaptureRecorder>> CaptureRecorder::Start(CoreClient& core,
                                                                        StateFile& file) {
  const auto records = file.Read<daemon::StoredCapture>(StateFile::Table::kCaptures);
  if (!records.ok()) return records.status();
  auto recorder = std::make_unique<CaptureRecorder>(core, file);
  CaptureRecorder& self = *recorder;
  core.ObserveChanges([&self](const std::string& id) {
    const std::lock_guard lock(self.mutex_);
    if (std::count(self.changed_.begin(), self.changed_.end(), id) == 0)
      self.changed_.push_back(id);
    self.wake_.notify_one();
  });
  for (const daemon::StoredCapture& record : *records) core.core().Restore(record);
  core.Post([] {});  // Has the loop schedule their deadlines.
  self.thread_ = std::jthread([&self](const std::stop_token& stop) { self.Run(stop); });
  return recorder;
}

void CaptureRecorder::Stop() {
  thread_.request_stop();
  thread_.join();
}

void CaptureRecorder::Run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (wake_.wait(lock, stop, [&] { return !changed_.empty(); })) {
    const std::vector<std::string> ids = std::exchange(changed_, {});
    lock.unlock();
    std::vector<StateFile::Change> changes;
    core_.OnLoop([&] {
      for (const std::string& id : ids) {
        changes.push_back({id, core_.core().Record(id).SerializeAsString()});
      }
    });
    const absl::Status status = file_.Write(StateFile::Table::kCaptures, changes);
    if (!status.ok()) spdlog::error("a capture's record is not saved: {}", ErrorText(status));
    lock.lock();
  }
}

}  // namespace npud
