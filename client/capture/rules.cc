#include "client/capture/rules.h"

#include <absl/strings/str_cat.h>
#include <absl/time/time.h>

#include <nlohmann/json.hpp>

#include "client/capture/trace_flags.h"
#include "common/api/rules.h"
#include "common/api/validate.h"

namespace npud {
namespace {

using RuleReplies = std::vector<HostReply<v1::Rule>>;

absl::StatusOr<v1::Rule> RuleFromFlags(const Arguments& arguments) {
  for (const char* flag : {"--wait", "--fetch", "--summary", "--require-all"}) {
    if (arguments.Get(flag, "false") != "false") {
      return Invalid("a rule captures later, so leave this out; 'npuctl captures' will list them",
                     flag);
    }
  }
  const auto request = RequestFromFlags(arguments);
  if (!request.ok()) return request.status();
  v1::Rule rule;
  rule.set_id(request->id());
  *rule.mutable_request() = *request;
  for (const auto& [flag, parse, set] :
       {std::tuple("--when-slower", &ParseNumber, &v1::Rule::set_when_slower),
        std::tuple("--every", &ParseSeconds, &v1::Rule::set_every_s),
        std::tuple("--cooldown", &ParseSeconds, &v1::Rule::set_cooldown_s)}) {
    if (!arguments.Has(flag)) continue;
    const Expected<double> value = parse(arguments.Get(flag));
    if (!value.ok()) return Invalid(value.error(), flag);
    (rule.*set)(*value);
  }
  if (arguments.Has("--max-captures")) {
    const auto count = ParseInteger(arguments.Get("--max-captures"));
    if (!count.ok()) return Invalid(count.error(), "--max-captures");
    rule.set_max_captures(*count);
  }
  if (absl::Status status = Normalize(rule); !status.ok()) return status;
  return rule;
}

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
  if (other.has_error()) progress.set_error(other.error());
  progress.set_cancelled(progress.cancelled() && other.cancelled());
  progress.set_durable(progress.durable() && other.durable());
}

v1::Rule MergeReplies(const RuleReplies& replies) {
  v1::Rule whole;
  for (const auto& [host, rule] : replies) {
    if (rule.ok()) MergeProgress(*rule, whole);
  }
  return whole;
}

const char* RuleState(const v1::Rule& rule) {
  if (rule.progress().captures() >= rule.max_captures()) return "finished";
  return rule.progress().cancelled() ? "cancelled" : "active";
}

Json RuleAsJson(const v1::Rule& rule) {
  const v1::Rule::Progress& progress = rule.progress();
  return {{"id", rule.id()},
          {"state", RuleState(rule)},
          {"when_slower", OrNull(rule.has_when_slower(), rule.when_slower())},
          {"every_s", OrNull(rule.has_every_s(), rule.every_s())},
          {"cooldown_s", rule.cooldown_s()},
          {"captures", progress.captures()},
          {"max_captures", rule.max_captures()},
          {"host_count", std::max(rule.hosts_size(), 1)},
          {"requester", rule.requester()},
          {"durable", progress.durable()},
          {"created_unix_ms", progress.created_unix_ms()},
          {"fired_unix_ms", OrNull(progress.has_fired_unix_ms(), progress.fired_unix_ms())},
          {"firing_error", OrNull(progress.has_error(), progress.error())}};
}

ExitCode ReportRule(const Arguments& arguments, const RuleReplies& replies, const Row& lines) {
  const v1::Rule rule = MergeReplies(replies);
  Json json = {{"rule", rule.has_id() ? RuleAsJson(rule) : Json()}};
  if (rule.has_id() && !arguments.json()) {
    for (const std::string& line : lines) PrintLine(line);
  }
  const ExitCode code = ReportErrors(ErrorsOf(replies), replies.size(), &json);
  if (arguments.json()) PrintJson(json);
  return code;
}

void WarnOfNewRule(Fleet& fleet, const v1::Rule& rule) {
  v1::StartCaptureRequest checked = rule.request();
  for (const std::string& warning : Normalize(checked).value_or(Row())) {
    PrintNotice("warning: " + warning);
  }
  if (!rule.progress().durable()) {
    PrintNotice("warning: an npud without --state-dir forgets the rule when it restarts");
  }
  const auto statuses = fleet.AskAll<v1::HostStatus>(&DaemonConnection::Status);
  if (std::all_of(statuses.begin(), statuses.end(), [](const auto& each) {
        return !each.reply.ok() || each.reply->processes().empty();
      })) {
    PrintNotice("warning: no job is connected yet; the rule waits for one");
  }
}

}  // namespace

std::vector<Flag> RuleFlags() {
  const char* group = "A standing rule, instead of a capture now";
  return {{"--when-slower", "FACTOR", "Capture when steps stay this much slower, as in 1.5", group},
          {"--every", "TIME", "Capture routinely, as in 6h", group},
          {"--cooldown", "TIME", "The least time between its captures (10m)", group},
          {"--max-captures", "N", "After this many, the rule ends (10)", group}};
}

bool AsksForRule(const Arguments& arguments) {
  const std::vector<Flag> flags = RuleFlags();
  return std::any_of(flags.begin(), flags.end(),
                     [&](const Flag& flag) { return arguments.Has(flag.name); });
}

ExitCode AddRule(const Arguments& arguments) {
  auto rule = RuleFromFlags(arguments);
  if (!rule.ok()) return Fail(arguments, kUsage, ErrorText(rule.status()));
  const auto opened = Fleet::Open(arguments);
  if (!opened.ok()) return FailToOpen(arguments, opened.status());
  Fleet& fleet = **opened;
  fleet.Narrow(*rule->mutable_request()->mutable_selector());
  for (size_t i = 0; fleet.size() > 1 && i < fleet.size(); ++i) {
    const Endpoint endpoint = fleet.endpoint(i);
    v1::Rule::Host& host = *rule->add_hosts();
    host.set_address(endpoint.host);
    host.set_port(endpoint.port);
    host.set_node(endpoint.node);
  }
  RuleReplies replies(fleet.size());
  fleet.InParallel([&](size_t index) {
    v1::Rule own = *rule;
    own.set_own_host(static_cast<int>(index));
    const auto daemon = fleet.Daemon(index);
    replies[index] = {fleet.name(index), daemon.ok() ? (*daemon)->AddRule(own) : daemon.status()};
  });
  if (const v1::Rule added = MergeReplies(replies); added.has_id()) WarnOfNewRule(fleet, added);
  return ReportRule(
      arguments, replies,
      {absl::StrCat("Rule ", rule->id(), ": up to ", Counted(rule->max_captures(), "capture"), ", ",
                    DescribeTrigger(*rule), ", at least ", DescribePeriod(rule->cooldown_s()),
                    " apart"),
       "To see them: " + fleet.command_prefix() + " captures",
       "To end it: " + fleet.command_prefix() + " cancel " + rule->id()});
}

ExitCode ListRules(const Arguments& arguments) {
  const auto fleet = Fleet::Open(arguments);
  if (!fleet.ok()) return FailToOpen(arguments, fleet.status());
  const auto lists = (*fleet)->AskAll<v1::RuleList>(&DaemonConnection::ListRules);
  std::vector<v1::Rule> rules;
  std::map<std::string, size_t> places;
  for (const auto& [host, list] : lists) {
    if (!list.ok()) continue;
    for (const v1::Rule& rule : list->rules()) {
      const auto [place, is_new] = places.try_emplace(rule.id(), rules.size());
      MergeProgress(rule, is_new ? rules.emplace_back() : rules[place->second]);
    }
  }
  Json json = {{"rules", Json::array()}};
  std::vector<Row> rows = {{"ID", "STATE", "FIRES", "CAPTURES", "LAST AT", "BY", "PROBLEM"}};
  for (const v1::Rule& rule : rules) {
    const v1::Rule::Progress& progress = rule.progress();
    json["rules"].push_back(RuleAsJson(rule));
    const absl::Time fired = absl::FromUnixMillis(progress.fired_unix_ms());
    rows.push_back(
        {rule.id(), RuleState(rule), DescribeTrigger(rule),
         absl::StrCat(progress.captures(), " of ", rule.max_captures()),
         progress.captures() > 0 ? absl::FormatTime("%F %T", fired, absl::LocalTimeZone()) : "",
         rule.requester(), progress.error()});
  }
  const ExitCode code = ReportErrors(ErrorsOf(lists), lists.size(), &json);
  if (arguments.json()) {
    PrintJson(json);
  } else if (!rules.empty()) {
    PrintTable(rows);
  } else if (code == kSucceeded) {
    PrintLine("No rules. Add one with 'npuctl nputrace --when-slower 1.5 --iterations 2'.");
  }
  return code;
}

std::optional<ExitCode> CancelRule(const Arguments& arguments, Fleet& fleet,
                                   const std::string& id) {
  RuleReplies replies =
      fleet.AskAll<v1::Rule>([&](DaemonConnection& daemon) { return daemon.CancelRule(id); });
  const v1::Rule rule = MergeReplies(replies);
  if (!rule.has_id()) return std::nullopt;
  if (rule.hosts_size() > std::ssize(replies)) {
    return Fail(arguments, kPartial,
                absl::StrCat("rule ", id, " is cancelled on ", replies.size(), " of its ",
                             rule.hosts_size(), " hosts; name them all with --hostname"));
  }
  std::erase_if(replies, [](const auto& each) { return absl::IsNotFound(each.reply.status()); });
  return ReportRule(arguments, replies, {"Rule " + id + ": " + RuleState(rule)});
}

}  // namespace npud
