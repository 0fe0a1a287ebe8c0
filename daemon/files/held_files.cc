#include "daemon/files/held_files.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <set>

namespace npud {
namespace {

size_t FileLimit() {
  rlimit descriptors{RLIM_INFINITY};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  return std::min<size_t>(HeldFiles::kMaxFiles, descriptors.rlim_cur / 2);
}

bool WastesScarceSpace(const HeldFiles::Files& files) {
  const int first = files.begin()->second->get();
  struct stat file {};
  struct statvfs disk {};
  if (fstat(first, &file) != 0 || file.st_nlink > 0 || fstatvfs(first, &disk) != 0) return false;
  double bytes = 0;
  for (const auto& [name, fd] : files) {
    if (fstat(fd->get(), &file) == 0) bytes += static_cast<double>(file.st_size);
  }
  return bytes * HeldFiles::kLeastFreeSizes > static_cast<double>(disk.f_bavail * disk.f_frsize);
}

}  // namespace

HeldFiles::HeldFiles(EventLoop& loop, WorkerPool& workers)
    : loop_(loop),
      workers_(workers),
      limit_(FileLimit()),
      quota_(limit_ / 2),
      token_(std::make_shared<bool>()) {}

bool HeldFiles::Add(uid_t owner, Files& files, const std::string& name, UniqueFd file) {
  while (quota_.IsFull(owner)) {
    const auto own = std::find_if(expiries_.begin(), expiries_.end(),
                                  [&](const auto& entry) { return entry.second.owner == owner; });
    if (own == expiries_.end()) break;
    Drop(own);
  }
  const Quota::Ticket ticket = quota_.Take(owner);
  const auto is_full = [&] { return std::cmp_greater(token_.use_count(), limit_); };
  while (ticket && is_full() && !expiries_.empty()) Drop(expiries_.begin());
  const bool has_room = ticket && !is_full() && files.size() < limit_ / 4;
  // Closing can block on the job's file system.
  const auto close_elsewhere = [&workers = workers_, token = token_, ticket](UniqueFd* last) {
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
  if (!sweep_timer_) ScheduleSweep();
}

std::shared_ptr<const HeldFiles::Files> HeldFiles::Find(const Key& key) const {
  const auto found = held_.find(key);
  return found != held_.end() ? found->second : nullptr;
}

void HeldFiles::Drop(const Expiries::iterator& entry) {
  held_.erase(entry->second);
  expiries_.erase(entry);
  ScheduleDrop();
}

void HeldFiles::ScheduleSweep() {
  const auto due = std::chrono::steady_clock::now() + kSweepPeriod;
  sweep_timer_ = held_.empty() ? nullptr : loop_.RunAt(due, [this] { Sweep(); });
}

void HeldFiles::Sweep() {
  workers_.Run([this, held = held_]() mutable -> EventLoop::Task {
    std::set<Key> wasteful;
    for (const auto& [key, files] : held) {
      if (WastesScarceSpace(*files)) wasteful.insert(key);
    }
    return [this, wasteful, held = std::move(held)] {
      for (const Key& key : wasteful) held_.erase(key);
      std::erase_if(expiries_, [&](const auto& entry) { return wasteful.contains(entry.second); });
      ScheduleDrop();
      ScheduleSweep();
    };
  });
}

void HeldFiles::ScheduleDrop() {
  timer_ = expiries_.empty()
               ? nullptr
               : loop_.RunAt(expiries_.front().first, [this] { Drop(expiries_.begin()); });
}

}  // namespace npud
