// Keeps the records of ranks that have ended, with when and how each went.
#pragma once

#include <list>

#include "daemon/core/process.h"
#include "daemon/system/worker_pool.h"
#include "npud/daemon.pb.h"

namespace npud {

// Loop thread only.
class EndedRecords {
 public:
  // Past a limit, the oldest record of the user who has the most is dropped.
  static constexpr size_t kMaxBytes = 32 << 20;
  static constexpr size_t kMaxRecords = 2048;
  static constexpr std::chrono::hours kMaxAge{7 * 24};
  static constexpr int kMaxSpans = 1024;

  struct Rank {
    v1::Process process;
    uid_t uid = 0;
    bool has_accelerator = false;
    bool is_of_ray = false;
    bool is_being_stopped = false;
    std::shared_ptr<const UniqueFd> memory;  // Null if it had no recorder.
  };
  struct Found {
    v1::Record header;                      // Its process and its ending.
    std::function<v1::Record()> read_rest;  // For any thread.
  };

  // With a `state_dir`, it starts with the records that are there, and saves new ones.
  EndedRecords(EventLoop& loop, const Host& host, const std::string& state_dir);

  // The rank's connection, on `socket`, has ended. The rank is kept if it has, too.
  void OnDeparture(Rank rank, Departure departure, int socket);
  // Oldest first.
  std::vector<Found> VisibleTo(const Caller& caller);
  // Ranks that have died since the daemon started.
  int64_t deaths() const { return deaths_; }
  // Once the loop has stopped: saves what is unsaved, and keeps no more.
  void Close();

 private:
  struct Entry {
    std::string name;  // Of its file.
    uid_t uid = 0;
    v1::Record header;
    std::optional<Time> ended;  // Unless it is from before a restart.
    std::function<v1::Record()> read_rest;
    size_t bytes = 0;
    bool is_saved = false;
    // While its exit status is awaited.
    UniqueFd pidfd;
    int status_attempts = 0;
    bool is_of_ray = false;
    EventLoop::Handle exit_watch;
    EventLoop::Handle exit_timer;
  };

  void OnExit(Entry& entry);
  // The record leaves the job's memory, which is then freed.
  void Pack(const Entry& entry);
  void Keep(Entry& entry, std::shared_ptr<const daemon::StoredRecord> stored);
  void RemoveFile(const std::string& name);
  void EnforceLimits();
  double SecondsSince(const Entry& entry) const;

  EventLoop& loop_;
  const Host& host_;
  const std::string folder_;  // Empty without a state folder.
  WorkerPool workers_;        // Its own, since the disk may hang.
  std::list<Entry> entries_;  // Oldest first.
  int64_t deaths_ = 0;
  bool is_closed_ = false;
};

}  // namespace npud
