#include "daemon/rules/rule_store.h"

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include "common/api/rules.h"

namespace npud {
namespace {

constexpr int64_t kLongestFiringMs = 60'000;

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

absl::Status RuleStore::Load() {
  if (file_ == nullptr) return absl::OkStatus();
  const auto stored = file_->Read<daemon::StoredRule>(StateFile::Table::kRules);
  if (stored.ok()) rules_.assign(stored->begin(), stored->end());
  return stored.status();
}

absl::StatusOr<v1::Rule> RuleStore::Add(const Caller& caller, v1::Rule rule) {
  if (absl::Status status = Normalize(rule); !status.ok()) return status;
  if (!rule.hosts().empty() && !caller.Sees(geteuid())) {
    return absl::PermissionDeniedError("a rule for several hosts has to be added over TCP");
  }
  std::unique_lock lock(mutex_);
  if (const auto known = Entry(rule.id()); known != rules_.end()) {
    if (MayTouch(caller, *known) && IsSameRule(known->rule(), rule) && IsActive(known->rule())) {
      return known->rule();
    }
    return absl::AlreadyExistsError("the id " + rule.id() + " is another rule's; use a new one");
  }
  const auto is_theirs = [&](const daemon::StoredRule& other) {
    return other.uid() == caller.uid && IsActive(other.rule());
  };
  if (std::count_if(rules_.begin(), rules_.end(), is_theirs) >= kMaxActiveRulesPerUser) {
    return absl::ResourceExhaustedError(absl::StrCat("a user can have ", kMaxActiveRulesPerUser,
                                                     " rules; cancel one of 'npuctl rules'"));
  }
  daemon::StoredRule stored;
  stored.set_uid(caller.uid);
  stored.set_sees_all_jobs(caller.sees_all_jobs);
  rule.clear_progress();
  rule.set_requester(caller.name);
  rule.mutable_progress()->set_created_unix_ms(host_.NowUnixMs());
  rule.mutable_progress()->set_durable(file_ != nullptr);
  *stored.mutable_rule() = rule;
  if (absl::Status status = Put(stored); !status.ok()) return status;
  lock.unlock();
  spdlog::info("rule {}: added by {}", rule.id(), Printable(caller.name));
  if (on_add_) on_add_();
  return rule;
}

absl::StatusOr<v1::Rule> RuleStore::Cancel(const Caller& caller, const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto entry = Entry(id);
  if (entry == rules_.end() || !MayTouch(caller, *entry)) return NoSuchRule(id);
  daemon::StoredRule stored = *entry;
  stored.mutable_rule()->mutable_progress()->set_cancelled(true);
  if (absl::Status status = Put(stored); !status.ok()) return status;
  spdlog::info("rule {}: cancelled by {}", id, Printable(caller.name));
  return stored.rule();
}

v1::RuleList RuleStore::List(const Caller& caller) const {
  const std::lock_guard lock(mutex_);
  v1::RuleList list;
  for (const daemon::StoredRule& stored : rules_) {
    if (MayTouch(caller, stored)) *list.add_rules() = stored.rule();
  }
  return list;
}

absl::StatusOr<daemon::StoredRule> RuleStore::Find(const Caller& caller, const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto entry = Entry(id);
  if (entry == rules_.end() || !MayTouch(caller, *entry)) return NoSuchRule(id);
  return *entry;
}

std::vector<daemon::StoredRule> RuleStore::Active() const {
  const std::lock_guard lock(mutex_);
  std::vector<daemon::StoredRule> active;
  std::copy_if(rules_.begin(), rules_.end(), std::back_inserter(active),
               [](const daemon::StoredRule& stored) { return IsActive(stored.rule()); });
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

absl::StatusOr<int64_t> RuleStore::Count(const std::string& id, int64_t number) {
  const std::lock_guard lock(mutex_);
  const auto entry = Entry(id);
  if (entry == rules_.end()) return NoSuchRule(id);
  daemon::StoredRule stored = *entry;
  const v1::Rule& rule = stored.rule();
  if (rule.progress().cancelled()) return absl::AbortedError("the rule is cancelled");
  // This host may have adopted a number whose firing is still on its way here.
  const int64_t age_ms = host_.NowUnixMs() - rule.progress().fired_unix_ms();
  const int64_t least = rule.progress().captures() + (age_ms < kLongestFiringMs ? 0 : 1);
  if (number == 0 ? !IsActive(rule) || !IsDue(rule)
                  : number < least || number > rule.max_captures()) {
    return absl::AbortedError("the rule has fired already");
  }
  if (number == 0) number = rule.progress().captures() + 1;
  v1::Rule::Progress& progress = *stored.mutable_rule()->mutable_progress();
  progress.set_captures(number);
  progress.set_fired_unix_ms(host_.NowUnixMs());
  progress.clear_error();
  if (absl::Status status = Put(stored); !status.ok()) return status;
  return number;
}

daemon::Tally RuleStore::TallyOf(const std::string& id) {
  const std::lock_guard lock(mutex_);
  daemon::Tally tally;
  if (const auto entry = Entry(id); entry != rules_.end()) {
    const v1::Rule::Progress& progress = entry->rule().progress();
    tally.set_captures(progress.captures());
    tally.set_ms_since_firing(host_.NowUnixMs() - progress.fired_unix_ms());
    tally.set_cancelled(progress.cancelled());
  }
  return tally;
}

void RuleStore::Adopt(const std::string& id, const daemon::Tally& tally) {
  const std::lock_guard lock(mutex_);
  const auto entry = Entry(id);
  if (entry == rules_.end() || tally.captures() <= entry->rule().progress().captures()) return;
  v1::Rule::Progress& progress = *entry->mutable_rule()->mutable_progress();
  const int64_t now_ms = host_.NowUnixMs();
  progress.set_captures(std::min(tally.captures(), entry->rule().max_captures()));
  progress.set_fired_unix_ms(now_ms - std::clamp<int64_t>(tally.ms_since_firing(), 0, now_ms));
  Put(daemon::StoredRule(*entry)).IgnoreError();  // The other hosts can say it again.
}

void RuleStore::NoteError(const std::string& id, const std::string& error) {
  const std::lock_guard lock(mutex_);
  const auto entry = Entry(id);
  if (entry == rules_.end() || entry->rule().progress().error() == error) return;
  spdlog::warn("rule {}: {}", id, Printable(error));
  entry->mutable_rule()->mutable_progress()->set_error(error);
  Put(daemon::StoredRule(*entry)).IgnoreError();  // It may be the disk's own error.
}

RuleStore::Rules::iterator RuleStore::Entry(const std::string& id) {
  return std::find_if(rules_.begin(), rules_.end(),
                      [&](const daemon::StoredRule& stored) { return stored.rule().id() == id; });
}

absl::Status RuleStore::Put(const daemon::StoredRule& stored) {
  const std::string& id = stored.rule().id();
  std::vector<StateFile::Change> changes = {{id, stored.SerializeAsString()}};
  size_t ended = IsActive(stored.rule()) ? 0 : 1;
  for (auto other = rules_.rbegin(); other != rules_.rend(); ++other) {
    const v1::Rule& rule = other->rule();
    if (rule.id() != id && !IsActive(rule) && ++ended > kMaxEndedRules) {
      changes.push_back({rule.id()});
    }
  }
  if (file_ != nullptr) {
    if (auto status = file_->Write(StateFile::Table::kRules, changes); !status.ok()) return status;
  }
  for (size_t i = 1; i < changes.size(); ++i) rules_.erase(Entry(changes[i].id));
  const auto entry = Entry(id);
  (entry != rules_.end() ? *entry : rules_.emplace_back()) = stored;
  return absl::OkStatus();
}

}  // namespace npud
