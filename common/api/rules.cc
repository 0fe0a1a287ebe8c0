#include "common/api/rules.h"

#include <absl/strings/str_cat.h>
#include <absl/time/time.h>

#include "common/api/validate.h"

namespace npud {
namespace {

constexpr double kYearSeconds = 366 * 86400;
constexpr int64_t kMostCaptures = 10000;
constexpr int kMostRuleHosts = 16384;

bool IsWithin(double value, double least, double most) { return value >= least && value <= most; }

Expected<void> CheckRule(const v1::Rule& rule) {
  const v1::TraceOptions& options = rule.request().options();
  if (rule.has_when_slower() == rule.has_every_s())
    return Problem{"give one of --when-slower and --every"};
  if (rule.has_when_slower() && !IsWithin(rule.when_slower(), 1.05, 1000)) {
    return Problem{
        "--when-slower takes a factor from 1.05 to 1000; 1.5 means steps that take 50% longer than "
        "usual"};
  }
  if (rule.has_every_s() && !IsWithin(rule.every_s(), 1, kYearSeconds)) {
    return Problem{"--every takes a time from 1s to a year"};
  }
  if (!IsWithin(rule.cooldown_s(), 1, kYearSeconds)) {
    return Problem{"--cooldown takes a time from 1s to a year"};
  }
  if (rule.max_captures() < 1 || rule.max_captures() > kMostCaptures) {
    return Problem{absl::StrCat("--max-captures takes a number from 1 to ", kMostCaptures)};
  }
  if (options.start_step() >= 0 || options.profile_start_time() != 0) {
    return Problem{"a rule chooses its own start; leave out --start-step and --profile-start-time"};
  }
  if (rule.id().empty() || !request::CheckId(RuleCaptureId(rule.id(), kMostCaptures)).ok()) {
    return Problem{"--id takes up to 58 letters, digits, '-' and '_'"};
  }
  if (rule.has_host_count() &&
      (rule.hosts_size() != kRuleLeaders || rule.own_host() < kRuleLeaders)) {
    return Problem{absl::StrCat("host_count is only for a host after the first ", kRuleLeaders,
                                ", and needs a list of just those")};
  }
  if (HostCountOf(rule) > kMostRuleHosts ||
      (!rule.hosts().empty() && !IsWithin(rule.own_host(), 0, HostCountOf(rule) - 1))) {
    return Problem{
        absl::StrCat("a rule has up to ", kMostRuleHosts, " hosts, with this one among them")};
  }
  return {};
}

}  // namespace

absl::Status Normalize(v1::Rule& rule) {
  if (!rule.has_id()) rule.set_id(NewCaptureId());
  if (!rule.has_cooldown_s()) {
    rule.set_cooldown_s(rule.has_every_s() ? std::min(rule.every_s(), kDefaultCooldownSeconds)
                                           : kDefaultCooldownSeconds);
  }
  rule.mutable_request()->clear_id();
  v1::StartCaptureRequest checked = rule.request();
  if (const auto trace = Normalize(checked); !trace.ok()) return trace.status();
  *rule.mutable_request()->mutable_selector() = checked.selector();
  return ToStatus(CheckRule(rule));
}

int HostCountOf(const v1::Rule& rule) {
  return std::max({rule.host_count(), rule.hosts_size(), 1});
}

void KeepOnlyLeaders(v1::Rule& rule) {
  if (rule.hosts_size() <= kRuleLeaders) return;
  rule.set_host_count(rule.hosts_size());
  rule.mutable_hosts()->DeleteSubrange(kRuleLeaders, rule.hosts_size() - kRuleLeaders);
}

bool IsActive(const v1::Rule& rule) {
  return !rule.progress().cancelled() && rule.progress().captures() < rule.max_captures();
}

bool IsSameRule(v1::Rule a, v1::Rule b) {
  const bool has_part_of_list = a.has_host_count() || b.has_host_count();
  for (v1::Rule* rule : {&a, &b}) {
    if (has_part_of_list) KeepOnlyLeaders(*rule);
    rule->clear_progress();
    rule->clear_requester();
  }
  return a.SerializeAsString() == b.SerializeAsString();
}

std::string RuleCaptureId(const std::string& rule_id, int64_t number) {
  return absl::StrCat(rule_id, "-", number);
}

std::string DescribeTrigger(const v1::Rule& rule) {
  return rule.has_every_s() ? "every " + DescribePeriod(rule.every_s())
                            : absl::StrCat("when ", rule.when_slower(), " times slower");
}

std::string DescribePeriod(double seconds) { return absl::FormatDuration(absl::Seconds(seconds)); }

}  // namespace npud
