#include "daemon/store/saver.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/api/status.h"

namespace npud {

Saver::Saver(StateFile& file, StateFile::Table table, const char* what,
             std::chrono::milliseconds timeout, Source source)
    : file_(file),
      table_(table),
      what_(what),
      timeout_(timeout),
      source_(std::move(source)),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

void Saver::NoteChange(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto known = std::find_if(unsaved_.rbegin(), unsaved_.rend(),
                                  [&](const auto& row) { return row.first == id; });
  (known != unsaved_.rend() ? *known : unsaved_.emplace_back()) = {id, ++changes_noted_};
  if (unsaved_.size() > kMaxBacklog) unsaved_.erase(unsaved_.begin());
  wake_.notify_all();
}

absl::Status Saver::AwaitSaved() {
  std::unique_lock lock(mutex_);
  const uint64_t noted = changes_noted_;
  const auto deadline = writing_since_.value_or(std::chrono::steady_clock::now()) + timeout_;
  if (wake_.wait_until(lock, deadline, [&] { return changes_tried_ >= noted; })) return last_write_;
  return absl::DeadlineExceededError("the disk under --state-dir is responding too slowly");
}

bool Saver::IsSaved(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::none_of(unsaved_, [&](const auto& row) { return row.first == id; });
}

size_t Saver::Backlog() const {
  const std::lock_guard lock(mutex_);
  return unsaved_.size();
}

void Saver::Run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const auto has_news = [&] { return changes_noted_ > changes_tried_; };
  for (bool is_last = false; !is_last;) {
    unsaved_.empty() ? wake_.wait(lock, stop, has_news)
                     : wake_.wait_for(lock, stop, kRetryPeriod, has_news);
    is_last = stop.stop_requested();
    if (unsaved_.empty()) continue;
    std::vector<std::string> ids;
    for (const auto& [id, change] : unsaved_) ids.push_back(id);
    const uint64_t noted = changes_noted_;
    writing_since_ = std::chrono::steady_clock::now();
    lock.unlock();
    const absl::Status status = file_.Write(table_, source_(ids));
    lock.lock();
    writing_since_.reset();
    if (status.ok()) std::erase_if(unsaved_, [&](const auto& row) { return row.second <= noted; });
    if (status.ok() && !last_write_.ok()) spdlog::info("{} are being saved again", what_);
    if (!status.ok() && status != last_write_) {
      spdlog::error("{} are not being saved: {}", what_, ErrorText(status));
    }
    last_write_ = status;
    changes_tried_ = noted;
    wake_.notify_all();
  }
}

}  // namespace npud
