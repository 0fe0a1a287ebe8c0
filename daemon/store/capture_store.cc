#include "daemon/store/capture_store.h"

#include <spdlog/spdlog.h>

#include "common/api/status.h"

namespace npud {

absl::Status CaptureStore::Start() {
  const auto records = file_.Read<daemon::StoredCapture>(StateFile::Table::kCaptures);
  if (!records.ok()) return records.status();
  core_.SetStorage(this);
  for (const daemon::StoredCapture& record : *records) core_.core().Restore(record);
  core_.Post([] {});  // Has the loop schedule their deadlines.
  thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
  return absl::OkStatus();
}

void CaptureStore::Stop() {
  thread_.request_stop();
  thread_.join();
}

void CaptureStore::OnChange(const std::string& id) {
  const std::lock_guard lock(mutex_);
  if (std::find(changed_.rbegin(), changed_.rend(), id) == changed_.rend()) changed_.push_back(id);
  ++changes_noted_;
  wake_.notify_all();
}

absl::Status CaptureStore::AwaitSaved() {
  std::unique_lock lock(mutex_);
  const uint64_t noted = changes_noted_;
  if (wake_.wait_for(lock, kSaveTimeout, [&] { return changes_tried_ >= noted; }))
    return last_write_;
  return absl::DeadlineExceededError("the disk under --state-dir is slow to answer");
}

void CaptureStore::Run(const std::stop_token& stop) {
  std::vector<std::string> unsaved;
  std::unique_lock lock(mutex_);
  const auto has_news = [&] { return !changed_.empty(); };
  for (bool is_last = false; !is_last;) {
    unsaved.empty() ? wake_.wait(lock, stop, has_news)
                    : wake_.wait_for(lock, stop, kRetryPeriod, has_news);
    is_last = stop.stop_requested();
    for (std::string& id : std::exchange(changed_, {})) {
      if (std::count(unsaved.begin(), unsaved.end(), id) == 0) unsaved.push_back(std::move(id));
    }
    const uint64_t noted = changes_noted_;
    lock.unlock();
    const absl::Status status = Save(unsaved);
    if (status.ok()) unsaved.clear();
    // An id that is dropped here stays in the file at worst until a later start forgets it.
    if (unsaved.size() > 2 * Coordinator::kMaxSettledCaptures)
      unsaved.erase(unsaved.begin(), unsaved.begin() + Coordinator::kMaxSettledCaptures / 2);
    lock.lock();
    if (status.ok() && !last_write_.ok()) spdlog::info("capture records are being saved again");
    if (!status.ok() && status != last_write_) {
      spdlog::error("capture records are not being saved: {}", ErrorText(status));
    }
    last_write_ = status;
    changes_tried_ = noted;
    wake_.notify_all();
  }
}

absl::Status CaptureStore::Save(const std::vector<std::string>& ids) {
  std::vector<StateFile::Change> changes;
  core_.OnLoop([&] {
    for (const std::string& id : ids) {
      changes.push_back({id, core_.core().Record(id).SerializeAsString()});
    }
  });
  return file_.Write(StateFile::Table::kCaptures, changes);
}

}  // namespace npud
