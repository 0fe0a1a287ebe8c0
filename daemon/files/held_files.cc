#include "daemon/files/held_files.h"

#include <sys/resource.h>

namespace npud {

HeldFiles::HeldFiles(EventLoop& loop, Workers& workers)
    : loop_(loop), workers_(workers), token_(std::make_shared<bool>()) {
  rlimit descriptors{};
  if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
    limit_ = std::min<size_t>(limit_, descriptors.rlim_cur / 2);
  }
}

bool HeldFiles::Add(Files& files, const std::string& name, UniqueFd file) {
  const auto is_full = [&] { return std::cmp_greater(token_.use_count(), limit_); };
  while (is_full() && !expiries_.empty()) DropOldest();
  const bool has_room = !is_full() && files.size() < limit_ / 4;
  // Closing can block on the job's file system.
  const auto close_elsewhere = [&workers = workers_, token = token_](UniqueFd* last) {
    workers.Run([doomed = std::shared_ptr<UniqueFd>(last)] { return nullptr; });
  };
  std::shared_ptr<const UniqueFd> owned(new UniqueFd(std::move(file)), close_elsewhere);
  if (has_room) files[name] = std::move(owned);
  return has_room;
}

void HeldFiles::Keep(const Key& key, Files files) {
  if (files.empty() || !held_.emplace(key, std::make_shared<Files>(std::move(files))).second)
    return;
  expiries_.emplace_back(std::chrono::steady_clock::now() + kHoldTime, key);
  ScheduleDrop();
}

std::shared_ptr<const HeldFiles::Files> HeldFiles::Find(const Key& key) const {
  const auto found = held_.find(key);
  return found != held_.end() ? found->second : nullptr;
}

void HeldFiles::DropOldest() {
  held_.erase(expiries_.front().second);
  expiries_.pop_front();
  ScheduleDrop();
}

void HeldFiles::ScheduleDrop() {
  timer_ =
      expiries_.empty() ? nullptr : loop_.RunAt(expiries_.front().first, [this] { DropOldest(); });
}

}  // namespace npud
