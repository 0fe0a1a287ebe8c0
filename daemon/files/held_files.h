// Descriptors that jobs have handed over, so that their traces can be fetched without any right to
// open them, and after the job or its container has gone.
#pragma once

#include <deque>
#include <map>

#include "common/base/unique_fd.h"
#include "daemon/core/quota.h"
#include "daemon/system/worker_pool.h"
#include "npud/v1/npud.pb.h"

namespace npud {

// Loop thread only. The files that it gives out may be used anywhere.
class HeldFiles {
 public:
  // A held file keeps its disk space when it is deleted, so the hold has an end.
  static constexpr std::chrono::hours kHoldTime{1};
  // A deleted trace is held only while its disk has this many times its size free. It may have gone
  // with its container, or because the job needs the room.
  static constexpr int kLeastFreeSizes = 100;
  static constexpr std::chrono::seconds kSweepPeriod{5};
  // Or half of the daemon's limit of descriptors. One user can have half of that.
  // The oldest captures make room.
  static constexpr size_t kMaxFiles = 16384;

  using Files = std::map<std::string, std::shared_ptr<const UniqueFd>>;  // By name.
  struct Key {
    std::string capture_id;
    uid_t owner = 0;
    std::string path;
    auto operator<=>(const Key&) const = default;
  };

  HeldFiles(EventLoop& loop, WorkerPool& workers);

  // Adds to a set that is still arriving. Returns false if there is no room.
  bool Add(uid_t owner, Files& files, const std::string& name, UniqueFd file);
  void Keep(const Key& key, Files files);
  // Null if they are not held.
  std::shared_ptr<const Files> Find(const Key& key) const;

 private:
  using Expiries = std::deque<std::pair<std::chrono::steady_clock::time_point, Key>>;

  void Drop(const Expiries::iterator& entry);
  void ScheduleDrop();
  void ScheduleSweep();
  void Sweep();

  EventLoop& loop_;
  WorkerPool& workers_;
  const size_t limit_;
  Quota quota_;
  std::shared_ptr<const bool> token_;  // Each open file has a copy, so its count is theirs.
  std::map<Key, std::shared_ptr<const Files>> held_;
  Expiries expiries_;
  EventLoop::Handle timer_;
  EventLoop::Handle
      sweep_timer_;  // Set until the sweep has ended, so one that hangs holds one worker.
};

struct RankFiles {
  v1::RankResult result;
  uid_t owner = 0;
  std::shared_ptr<const HeldFiles::Files> held;
};

struct CaptureFiles {
  v1::Capture header;  // Without its ranks.
  std::vector<RankFiles> ranks;
};

}  // namespace npud
