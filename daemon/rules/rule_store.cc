#include "daemon/rules/rule_store.h"

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "common/api/rules.h"

namespace npud {
namespace {

constexpr int64_t kLongestFiringMs = 60'000;
// Enough for an fsync on a busy disk, and well within the time that a caller or a peer waits.
constexpr std::chrono::seconds kSaveTimeout{2};

bool MayTouch(const Caller& caller, const daemon::StoredRule& stored) {
  return caller.sees_all_jobs || (caller.uid == stored.uid() && !stored.sees_all_jobs());
}

absl::Status NoSuchRule(const std::string& id) {
  return absl::NotFoundError("there is no rule '" + Printable(id) + "'; see 'npuctl rules'");
}

}  // namespace

Caller AuthorOf(const daemon::StoredRule& stored) {
  return {stored.rule().requester(), stored.uid(), stored.sees_all_jobs()};
}

RuleKey KeyOf(const daemon::StoredRule& stored) {
  return {stored.rule().id(), stored.uid(), stored.sees_all_jobs()};
}

absl::Status RuleStore::Load() {
  if (file_ == nullptr) return absl::OkStatus();
  const auto stored = file_->Read<daemon::StoredRule>(StateFile::Table::kRules);
  if (!stored.ok()) return stored.status();
  const auto rows = file_->ReadIds(StateFile::Table::kRules);
  if (!rows.ok()) return rows.status();
  const std::lock_guard lock(mutex_);
  saver_.emplace(*file_, StateFile::Table::kRules, "rules", kSaveTimeout,
                 [this](const std::vector<std::string>& ids) { return Rows(ids); });
  for (size_t i = 0; i < rows->size(); ++i) {
    // An older npud writes each change under the rule's id, even if the rule has another row.
    if (const Entry* stale = Find(KeyOf(stored->at(i)))) Forget(*stale);
    rules_.push_back({stored->at(i), rows->at(i)});
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Rule> RuleStore::Add(const Caller& caller, v1::Rule rule) {
  if (absl::Status status = Normalize(rule); !status.ok()) return status;
  if (!rule.hosts().empty() && !caller.Sees(geteuid())) {
    return absl::PermissionDeniedError("a rule for several hosts has to be added over TCP");
  }
  const RuleKey key{rule.id(), caller.uid, caller.sees_all_jobs};
  std::unique_lock lock(mutex_);
  if (const Entry* known = Find(key); known == nullptr) {
    if (absl::Status status = Insert(caller, rule); !status.ok()) return status;
  } else if (!IsSameRule(known->rule(), rule) || !IsActive(known->rule())) {
    return absl::AlreadyExistsError("the id " + rule.id() + " is another rule's; use a new one");
  }
  lock.unlock();
  const absl::Status saved = AwaitSaved();
  lock.lock();
  Entry* entry = Find(key);
  if (entry == nullptr) {  // A repeat of this call was refused first.
    return saved.ok() ? absl::AbortedError("the rule could not be saved; try again") : saved;
  }
  if (entry->is_accepted) return View(*entry, saved);
  if (!saved.ok() && !absl::IsDeadlineExceeded(saved) && !saver_->IsSaved(entry->row)) {
    Forget(*entry);
    return saved;
  }
  entry->is_accepted = true;
  rule = View(*entry, saved);
  lock.unlock();
  spdlog::info("rule {}: added by {}", rule.id(), caller.name);
  if (on_add_) on_add_();
  return rule;
}

absl::StatusOr<v1::Rule> RuleStore::Cancel(const Caller& caller, const std::string& name) {
  std::unique_lock lock(mutex_);
  const auto stored = Resolve(caller, name, /*only_shared=*/false);
  lock.unlock();
  return stored.ok() ? Cancel(KeyOf(*stored), caller.name) : stored.status();
}

absl::StatusOr<v1::Rule> RuleStore::Cancel(const RuleKey& key, const std::string& canceller) {
  std::unique_lock lock(mutex_);
  Entry* entry = Find(key);
  if (entry == nullptr) return NoSuchRule(key.id);
  entry->progress().set_cancelled(true);
  const Entry cancelled = *entry;
  NoteChange(*entry);
  lock.unlock();
  spdlog::info("rule {}: cancelled by {}", key.id, canceller);
  const absl::Status saved = AwaitSaved();
  lock.lock();
  return View(cancelled, saved);
}

bool RuleStore::IsIdTaken(const Caller& caller, const std::string& id) {
  const std::lock_guard lock(mutex_);
  return Find(OwnKey(caller, id)) != nullptr;
}

v1::RuleList RuleStore::List(const Caller& caller) {
  const absl::Status saved = AwaitSaved();
  const std::lock_guard lock(mutex_);
  v1::RuleList list;
  for (const Entry& entry : rules_) {
    if (entry.is_accepted && MayTouch(caller, entry.stored)) *list.add_rules() = View(entry, saved);
  }
  return list;
}

absl::StatusOr<daemon::StoredRule> RuleStore::FindShared(const Caller& caller,
                                                         const std::string& id) {
  const std::lock_guard lock(mutex_);
  return Resolve(caller, id, /*only_shared=*/true);
}

std::vector<daemon::StoredRule> RuleStore::Active() const {
  const std::lock_guard lock(mutex_);
  std::vector<daemon::StoredRule> active;
  for (const Entry& entry : rules_) {
    if (entry.is_accepted && IsActive(entry.rule())) active.push_back(entry.stored);
  }
  return active;
}

bool RuleStore::IsDue(const v1::Rule& rule) const {
  const v1::Rule::Progress& progress = rule.progress();
  const bool has_fired = progress.has_fired_unix_ms();
  const int64_t since_ms =
      host_.NowUnixMs() - (has_fired ? progress.fired_unix_ms() : progress.created_unix_ms());
  // A clock that was set back must not silence the rule until it has caught up.
  return std::abs(static_cast<double>(since_ms)) / 1000 >=
         std::max(rule.every_s(), has_fired ? rule.cooldown_s() : 0);
}

absl::StatusOr<int64_t> RuleStore::Count(const RuleKey& key, int64_t number) {
  std::unique_lock lock(mutex_);
  Entry* entry = Find(key);
  if (entry == nullptr) return NoSuchRule(key.id);
  const v1::Rule& rule = entry->rule();
  if (rule.progress().cancelled()) return absl::AbortedError("the rule is cancelled");
  // This host may have adopted a number whose firing is still on its way here.
  const int64_t age_ms = host_.NowUnixMs() - rule.progress().fired_unix_ms();
  const int64_t least = rule.progress().captures() + (age_ms < kLongestFiringMs ? 0 : 1);
  if (number == 0 ? !IsActive(rule) || !IsDue(rule)
                  : number < least || number > rule.max_captures()) {
    return absl::AbortedError("the rule has fired already");
  }
  if (number == 0) number = rule.progress().captures() + 1;
  v1::Rule::Progress& progress = entry->progress();
  progress.set_captures(number);
  progress.set_fired_unix_ms(host_.NowUnixMs());
  progress.clear_error();
  NoteChange(*entry);
  lock.unlock();
  AwaitSaved().IgnoreError();  // The capture matters more than its count.
  return number;
}

daemon::Tally RuleStore::TallyOf(const RuleKey& key) {
  const std::lock_guard lock(mutex_);
  daemon::Tally tally;
  if (const Entry* entry = Find(key)) {
    const v1::Rule::Progress& progress = entry->rule().progress();
    tally.set_captures(progress.captures());
    tally.set_ms_since_firing(host_.NowUnixMs() - progress.fired_unix_ms());
    tally.set_cancelled(progress.cancelled());
  }
  return tally;
}

void RuleStore::Adopt(const RuleKey& key, const daemon::Tally& tally) {
  const std::lock_guard lock(mutex_);
  Entry* entry = Find(key);
  if (entry == nullptr || tally.captures() <= entry->progress().captures()) return;
  v1::Rule::Progress& progress = entry->progress();
  const int64_t now_ms = host_.NowUnixMs();
  progress.set_captures(std::min(tally.captures(), entry->rule().max_captures()));
  progress.set_fired_unix_ms(now_ms - std::clamp<int64_t>(tally.ms_since_firing(), 0, now_ms));
  NoteChange(*entry);
}

void RuleStore::NoteError(const RuleKey& key, const std::string& error) {
  const std::lock_guard lock(mutex_);
  Entry* entry = Find(key);
  if (entry == nullptr || entry->progress().error() == error) return;
  spdlog::warn("rule {}: {}", key.id, error);
  entry->progress().set_error(error);
  NoteChange(*entry);
}

RuleStore::Entry* RuleStore::Find(const RuleKey& key) {
  const auto found =
      std::ranges::find_if(rules_, [&](const Entry& entry) { return KeyOf(entry.stored) == key; });
  return found != rules_.end() ? &*found : nullptr;
}

absl::StatusOr<daemon::StoredRule> RuleStore::Resolve(const Caller& caller, const std::string& name,
                                                      bool only_shared) const {
  std::map<std::string, const Entry*> found;  // By full name.
  for (const Entry& entry : rules_) {
    const v1::Rule& rule = entry.rule();
    const std::string full_name = rule.id() + "@" + rule.requester();
    if (!entry.is_accepted || !MayTouch(caller, entry.stored) ||
        (name != rule.id() && name != full_name) || (only_shared && rule.hosts().empty())) {
      continue;
    }
    if (KeyOf(entry.stored) == OwnKey(caller, name)) return entry.stored;
    // A user who has joined the admin group may have two.
    if (!found.contains(full_name) || IsActive(rule)) found[full_name] = &entry;
  }
  if (found.empty()) return NoSuchRule(name);
  if (found.size() == 1) return found.begin()->second->stored;
  std::vector<std::string> names;
  for (const auto& [full_name, entry] : found) names.push_back(full_name);
  return absl::FailedPreconditionError("several users have a rule " + name + "; name one of " +
                                       Join(names, ", "));
}

absl::Status RuleStore::Insert(const Caller& caller, const v1::Rule& rule) {
  const auto is_theirs = [&](const Entry& other) {
    return other.stored.uid() == caller.uid && IsActive(other.rule());
  };
  if (std::ranges::count_if(rules_, is_theirs) >= kMaxActiveRulesPerUser) {
    return absl::ResourceExhaustedError(absl::StrCat("a user can have ", kMaxActiveRulesPerUser,
                                                     " rules; cancel one of 'npuctl rules'"));
  }
  if (saver_ && saver_->Backlog() >= Saver::kMaxBacklog / 2) {
    return absl::ResourceExhaustedError("too many rules are unsaved; check npud's --state-dir");
  }
  Entry entry{.row = rule.id(), .is_accepted = false};
  // The plain id where it is free, since that is the row which an older npud writes.
  if (std::ranges::count(rules_, entry.row, &Entry::row) > 0) {
    absl::StrAppend(&entry.row, "/", caller.uid, caller.sees_all_jobs ? "/all" : "");
  }
  entry.stored.set_uid(caller.uid);
  entry.stored.set_sees_all_jobs(caller.sees_all_jobs);
  *entry.stored.mutable_rule() = rule;
  entry.stored.mutable_rule()->set_requester(caller.name);
  entry.progress().Clear();
  entry.progress().set_created_unix_ms(host_.NowUnixMs());
  entry.progress().set_durable(saver_.has_value());
  NoteChange(rules_.emplace_back(std::move(entry)));
  return absl::OkStatus();
}

void RuleStore::NoteChange(const Entry& entry) {
  if (saver_) saver_->NoteChange(entry.row);
  if (!IsActive(entry.rule())) ForgetAnEndedRule(entry);
}

void RuleStore::Forget(const Entry& entry) {
  if (saver_) saver_->NoteChange(entry.row);
  rules_.remove_if([&](const Entry& other) { return &other == &entry; });
}

// Past the limit, the user who has the most loses its oldest.
void RuleStore::ForgetAnEndedRule(const Entry& kept) {
  std::map<uid_t, std::vector<const Entry*>> ended;
  size_t count = 0;
  for (const Entry& entry : rules_) {
    if (IsActive(entry.rule()) || &entry == &kept) continue;
    ended[entry.stored.uid()].push_back(&entry);
    ++count;
  }
  if (count < kMaxEndedRules) return;
  const auto most =
      std::ranges::max_element(ended, {}, [](const auto& user) { return user.second.size(); });
  Forget(*most->second.front());
}

v1::Rule RuleStore::View(const Entry& entry, const absl::Status& saved) const {
  v1::Rule rule = entry.rule();
  if (rule.hosts_size() > kRuleLeaders) rule.mutable_progress()->set_lists_hosts(true);
  if (saved.ok() || saver_->IsSaved(entry.row)) return rule;
  v1::Rule::Progress& progress = *rule.mutable_progress();
  progress.set_durable(false);
  progress.set_error(absl::StrCat(kUnsavedRule, ValidUtf8(ErrorText(saved)),
                                  progress.has_error() ? "; " : "", progress.error()));
  return rule;
}

std::vector<StateFile::Change> RuleStore::Rows(const std::vector<std::string>& ids) const {
  const std::lock_guard lock(mutex_);
  std::vector<StateFile::Change> rows;
  for (const std::string& id : ids) {
    const auto entry = std::ranges::find(rules_, id, &Entry::row);
    rows.push_back({id, entry != rules_.end() ? entry->stored.SerializeAsString() : ""});
  }
  return rows;
}

}  // namespace npud
