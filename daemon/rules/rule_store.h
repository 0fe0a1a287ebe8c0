// The standing rules of this host, and the limits on their firing.
#pragma once

#include <absl/status/statusor.h>

#include <list>
#include <mutex>
#include <tuple>

#include "daemon/core/process.h"
#include "daemon/store/saver.h"
#include "npud/daemon.pb.h"

namespace npud {

// Whose rights a rule's captures have.
Caller AuthorOf(const daemon::StoredRule& stored);

// Names one rule. Each user has ids of its own, and callers over TCP count as one user.
struct RuleKey {
  std::string id;
  uid_t uid = 0;
  bool sees_all_jobs = false;

  bool operator==(const RuleKey&) const = default;
  bool operator<(const RuleKey& other) const {
    return std::tie(id, uid, sees_all_jobs) < std::tie(other.id, other.uid, other.sees_all_jobs);
  }
};

RuleKey KeyOf(const daemon::StoredRule& stored);

// Thread-safe. A change takes effect at once, and its reply waits a moment for the disk, so no call
// is for the loop's thread. A rule whose change is unsaved is shown as not durable, with the
// reason.
class RuleStore {
 public:
  static constexpr int kMaxActiveRulesPerUser = 32;
  static constexpr size_t kMaxEndedRules = 200;

  // Without a `file`, rules last as long as the daemon.
  RuleStore(const Host& host, StateFile* file) : host_(host), file_(file) {}
  absl::Status Load();
  // Set it before any other thread has the store.
  void OnAdd(std::function<void()> observer) { on_add_ = std::move(observer); }

  // A rule that the disk refuses is refused, and never fires.
  absl::StatusOr<v1::Rule> Add(const Caller& caller, v1::Rule rule);
  // `name` is an id, or ID@REQUESTER. An id means the caller's own rule, if it has one.
  absl::StatusOr<v1::Rule> Cancel(const Caller& caller, const std::string& name);
  absl::StatusOr<v1::Rule> Cancel(const RuleKey& key, const std::string& canceller);
  bool IsIdTaken(const Caller& caller, const std::string& id);
  v1::RuleList List(const Caller& caller);
  // The rule that another daemon means, which is never one for this host alone.
  absl::StatusOr<daemon::StoredRule> FindShared(const Caller& caller, const std::string& id);
  std::vector<daemon::StoredRule> Active() const;

  // Whether the cool-down, and a routine rule's period, have passed.
  bool IsDue(const v1::Rule& rule) const;
  // Counts capture `number` of a rule; with 0, the next, if it is due. Returns the number.
  // ABORTED if another firing came first, or the rule has ended.
  absl::StatusOr<int64_t> Count(const RuleKey& key, int64_t number);
  daemon::Tally TallyOf(const RuleKey& key);
  // Catches up with another host, which may have fired while this one was away.
  void Adopt(const RuleKey& key, const daemon::Tally& tally);
  void NoteError(const RuleKey& key, const std::string& error);

 private:
  struct Entry {
    daemon::StoredRule stored;
    std::string row;          // Its id in the file.
    bool is_accepted = true;  // Until then it is not listed, and does not fire.

    const v1::Rule& rule() const { return stored.rule(); }
    v1::Rule::Progress& progress() { return *stored.mutable_rule()->mutable_progress(); }
  };

  // These need the lock.
  Entry* Find(const RuleKey& key);
  absl::StatusOr<daemon::StoredRule> Resolve(const Caller& caller, const std::string& name,
                                             bool only_shared) const;
  absl::Status Insert(const Caller& caller, const v1::Rule& rule);
  void NoteChange(const Entry& entry);
  void Forget(const Entry& entry);
  void ForgetAnEndedRule(const Entry& kept);
  // The rule as callers see it. `saved` is what AwaitSaved returned.
  v1::Rule View(const Entry& entry, const absl::Status& saved) const;

  // These must not have it.
  absl::Status AwaitSaved() { return saver_ ? saver_->AwaitSaved() : absl::OkStatus(); }
  std::vector<StateFile::Change> Rows(const std::vector<std::string>& ids) const;

  const Host& host_;
  StateFile* const file_;
  std::function<void()> on_add_;
  mutable std::mutex mutex_;  // Never held while the disk is waited for.
  std::list<Entry> rules_;    // Oldest first.
  std::optional<Saver> saver_;
};

inline RuleKey OwnKey(const Caller& caller, const std::string& id) {
  return {id, caller.uid, caller.sees_all_jobs};
}

}  // namespace npud
