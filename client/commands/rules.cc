// The command that lists rules, and the parts of nputrace and cancel that deal with one.
#include "client/capture/rules.h"

#include <absl/strings/str_cat.h>

#include "client/commands/commands.h"
#include "client/flags/trace_flags.h"
#include "common/api/rules.h"

namespace npud {
namespace {

absl::StatusOr<v1::Rule> RuleFromFlags(const Arguments& arguments, Row& warnings) {
  for (const char* flag : {"--wait", "--fetch", "--summary", "--require-all"}) {
    if (arguments.Get(flag, "false") != "false") {
      return Invalid("a rule captures later, so remove this flag; 'npuctl captures' will list them",
                     flag);
    }
  }
  const auto request = RequestFromFlags(arguments, &warnings);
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
          {"host_count", HostCountOf(rule)},
          {"requester", rule.requester()},
          {"durable", progress.durable()},
          {"created_unix_ms", progress.created_unix_ms()},
          {"fired_unix_ms", OrNull(progress.has_fired_unix_ms(), progress.fired_unix_ms())},
          {"firing_error", OrNull(progress.has_error(), progress.error())}};
}

void WarnOfNewRule(Fleet& fleet, const v1::Rule& rule, const Row& request_warnings) {
  for (const std::string& warning : request_warnings) PrintWarning(warning);
  if (!rule.progress().durable()) {
    PrintWarning(IsUnsaved(rule) ? rule.progress().error()
                                 : "an npud without --state-dir forgets the rule when it restarts");
  }
  const auto is_empty = [](auto& each) {
    return !each.reply.ok() || each.reply->processes().empty();
  };
  if (std::ranges::all_of(fleet.AskAll(&DaemonConnection::Status), is_empty))
    PrintWarning("no job is connected yet; the rule waits for one");
}

ExitCode RunRules(const Arguments& arguments, Fleet& fleet) {
  const auto lists = fleet.AskAll(&DaemonConnection::ListRules);
  Json json = {{"rules", Json::array()}};
  std::vector<Row> rows = {{"ID", "STATE", "FIRES", "CAPTURES", "LAST AT", "BY", "PROBLEM"}};
  for (const v1::Rule& rule : MergeLists(lists)) {
    const v1::Rule::Progress& progress = rule.progress();
    json["rules"].push_back(RuleAsJson(rule));
    rows.push_back({rule.id(), RuleState(rule), DescribeTrigger(rule),
                    absl::StrCat(progress.captures(), " of ", rule.max_captures()),
                    progress.captures() > 0 ? FormatLocalTime(progress.fired_unix_ms()) : "",
                    rule.requester(), progress.error()});
  }
  return PrintResult(arguments, json, FormatTable(rows), ErrorsOf(lists), fleet.size(),
                     "No rules. Add one with 'npuctl nputrace --when-slower 1.5 --iterations 2'.");
}

}  // namespace

std::vector<Flag> RuleFlags() {
  const char* group = "A standing rule, instead of a capture now";
  return {
      {"--when-slower", "FACTOR",
       "Capture when steps keep taking FACTOR times the usual time, for example 1.5", group},
      {"--every", "TIME", "Capture at this interval, for example 6h", group},
      {"--cooldown", "TIME",
       "Minimum time between captures (default: " + DescribePeriod(kDefaultCooldownSeconds) + ")",
       group},
      {"--max-captures", "N",
       absl::StrCat("End the rule after N captures (default: ", v1::Rule().max_captures(), ")"),
       group}};
}

CommandResult RunAddRule(const Arguments& arguments) {
  Row warnings;
  auto rule = RuleFromFlags(arguments, warnings);
  if (!rule.ok()) return rule.status();
  const auto fleet = OpenFleet(arguments);
  if (!fleet.ok()) return fleet.status();
  (*fleet)->Narrow(*rule->mutable_request()->mutable_selector());
  const auto [added, errors] = AddRule(**fleet, *rule);
  if (!added.has_id())
    return PrintResult(arguments, {{"rule", nullptr}}, {}, errors, errors.size());
  WarnOfNewRule(**fleet, added, warnings);
  const Row lines = {
      absl::StrCat("Rule ", rule->id(), ": up to ", Counted(rule->max_captures(), "capture"), ", ",
                   DescribeTrigger(*rule), ", at least ", DescribePeriod(rule->cooldown_s()),
                   " apart"),
      "To see them: " + CommandPrefix(arguments) + " captures",
      "To end it: " + CommandPrefix(arguments) + " cancel " + rule->id()};
  return PrintResult(arguments, {{"rule", RuleAsJson(added)}}, lines, errors, (*fleet)->size());
}

std::optional<ExitCode> RunCancelRule(const Arguments& arguments, Fleet& fleet,
                                      const std::string& id) {
  auto [rule, errors] = CancelRule(fleet, id);
  if (!rule.has_id()) {
    std::erase_if(errors,
                  [](const HostError& each) { return !absl::IsFailedPrecondition(each.status); });
    if (errors.empty()) return std::nullopt;
    return PrintResult(arguments, {{"rule", nullptr}}, {}, errors, errors.size());
  }
  if (IsUnsaved(rule)) PrintWarning(rule.progress().error());
  if (HostCountOf(rule) > std::ssize(fleet)) {
    return Fail(arguments, kPartial,
                absl::StrCat("rule ", id, " is cancelled on ", fleet.size(), " of its ",
                             HostCountOf(rule), " hosts; name them all with --hostname"));
  }
  IgnoreNotFound(errors);
  return PrintResult(arguments, {{"rule", RuleAsJson(rule)}},
                     {"Rule " + id + ": " + RuleState(rule)}, errors, fleet.size());
}

Command RulesCommand() {
  return {"rules",
          "List the rules created with 'nputrace --when-slower' or '--every'",
          {},
          "  npuctl rules",
          WithFleet(RunRules)};
}

}  // namespace npud
