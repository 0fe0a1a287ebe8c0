#include "client/capture/rules.h"

#include "common/api/rules.h"

namespace npud {
namespace {

// A host that was away may lag, so the furthest count is the rule's. It is cancelled only if it
// is so on every host.
void MergeProgress(const v1::Rule& part, v1::Rule& whole) {
  if (!whole.has_id()) whole = part;
  const v1::Rule::Progress& other = part.progress();
  v1::Rule::Progress& progress = *whole.mutable_progress();
  if (other.captures() > progress.captures()) {
    progress.set_captures(other.captures());
    progress.set_fired_unix_ms(other.fired_unix_ms());
  }
  if (other.has_error() && !IsUnsaved(whole)) progress.set_error(other.error());
  progress.set_cancelled(progress.cancelled() && other.cancelled());
  progress.set_durable(progress.durable() && other.durable());
}

RuleOutcome MergeReplies(const std::vector<HostReply<v1::Rule>>& replies) {
  RuleOutcome outcome{.errors = ErrorsOf(replies)};
  for (const auto& [host, rule] : replies) {
    if (rule.ok()) MergeProgress(*rule, outcome.rule);
  }
  return outcome;
}

net::Async<v1::Rule> AddAt(Fleet& fleet, size_t index, const v1::Rule& rule) {
  v1::Rule own = rule;
  own.set_own_host(static_cast<int>(index));
  co_return co_await fleet.Ask(index, &DaemonConnection::AddRule, own);
}

}  // namespace

RuleOutcome AddRule(Fleet& fleet, v1::Rule rule) {
  for (size_t i = 0; fleet.size() > 1 && i < fleet.size(); ++i) {
    const Endpoint endpoint = fleet.endpoint(i);
    v1::Rule::Host& host = *rule.add_hosts();
    host.set_address(endpoint.host);
    host.set_port(endpoint.port);
    host.set_node(endpoint.node);
  }
  v1::Rule part = rule;
  KeepOnlyLeaders(part);
  std::vector<HostReply<v1::Rule>> replies(fleet.size());
  bool leaders_list_hosts = true;  // An older daemon does not.
  const std::function<net::Task(size_t)> add = [&](size_t index) -> net::Task {
    const bool is_leader = index < kRuleLeaders;
    const bool sends_part = !is_leader && leaders_list_hosts;
    auto reply = co_await AddAt(fleet, index, *(sends_part ? &part : &rule));
    // An older daemon needs the whole list.
    if (sends_part && absl::IsInvalidArgument(reply.status()))
      reply = co_await AddAt(fleet, index, rule);
    if (reply.ok() && is_leader && !reply->progress().lists_hosts()) leaders_list_hosts = false;
    if (reply.ok()) KeepOnlyLeaders(*reply);
    replies[index] = {fleet.name(index), std::move(reply)};
  };
  const std::function<net::Task(size_t)> add_after_leaders = [&](size_t index) {
    return add(kRuleLeaders + index);
  };
  net::RunAndWait([&]() -> net::Task {
    const size_t leaders = std::min<size_t>(fleet.size(), kRuleLeaders);
    co_await net::ForEach(leaders, fleet.width(), add);
    co_await net::ForEach(fleet.size() - leaders, fleet.width(), add_after_leaders);
  });
  return MergeReplies(replies);
}

RuleOutcome CancelRule(Fleet& fleet, const std::string& id) {
  return MergeReplies(fleet.AskAll(&DaemonConnection::CancelRule, id));
}

std::vector<v1::Rule> MergeLists(const std::vector<HostReply<v1::RuleList>>& lists) {
  std::vector<v1::Rule> rules;
  std::map<std::pair<std::string, std::string>, size_t> places;
  for (const auto& [host, list] : lists) {
    if (!list.ok()) continue;
    for (const v1::Rule& rule : list->rules()) {
      const auto [place, is_new] = places.try_emplace({rule.requester(), rule.id()}, rules.size());
      MergeProgress(rule, is_new ? rules.emplace_back() : rules[place->second]);
    }
  }
  return rules;
}

}  // namespace npud
