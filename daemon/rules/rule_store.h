// The standing rules of this host, and the limits on their firing.
#pragma once

#include <absl/status/statusor.h>

#include <list>
#include <mutex>

#include "daemon/core/process.h"
#include "daemon/store/state_file.h"
#include "npud/daemon.pb.h"

namespace npud {

// Whose rights a rule's captures have.
Caller AuthorOf(const daemon::StoredRule& stored);

// Thread-safe. A change is on disk before it takes effect, so no call is for the loop's thread.
class RuleStore {
 public:
  static constexpr int kMaxActiveRulesPerUser = 32;
  static constexpr size_t kMaxEndedRules = 200;

  // Without a `file`, rules last as long as the daemon.
  RuleStore(const Host& host, StateFile* file) : host_(host), file_(file) {}
  absl::Status Load();
  // Set it before any other thread has the store.
  void OnAdd(std::function<void()> observer) { on_add_ = std::move(observer); }

  absl::StatusOr<v1::Rule> Add(const Caller& caller, v1::Rule rule);
  absl::StatusOr<v1::Rule> Cancel(const Caller& caller, const std::string& id);
  v1::RuleList List(const Caller& caller) const;
  absl::StatusOr<daemon::StoredRule> Find(const Caller& caller, const std::string& id);
  std::vector<daemon::StoredRule> Active() const;

  // Whether the cool-down, and a routine rule's period, have passed.
  bool IsDue(const v1::Rule& rule) const;
  // Counts capture `number` of a rule; with 0, the next, if it is due. Returns the number.
  // ABORTED if another firing came first, or the rule has ended.
  absl::StatusOr<int64_t> Count(const std::string& id, int64_t number);
  daemon::Tally TallyOf(const std::string& id);
  // Catches up with another host, which may have fired while this one was away.
  void Adopt(const std::string& id, const daemon::Tally& tally);
  void NoteError(const std::string& id, const std::string& error);

 private:
  using Rules = std::list<daemon::StoredRule>;

  Rules::iterator Entry(const std::string& id);
  // Adds or replaces it, and forgets the oldest of the rules that have ended.
  absl::Status Put(const daemon::StoredRule& stored);

  const Host& host_;
  StateFile* const file_;
  std::function<void()> on_add_;
  mutable std::mutex mutex_;
  Rules rules_;  // Oldest first.
};

}  // namespace npud
