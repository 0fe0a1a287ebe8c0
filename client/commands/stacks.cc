#include <absl/strings/str_cat.h>

#include <algorithm>

#include "client/commands/commands.h"
#include "client/flags/trace_flags.h"
#include "common/api/option_text.h"

namespace npud {
namespace {

using RankStack = v1::StackList::Rank;
// Ranks of one job that are in the same place.
using StackGroup = std::vector<RankStack>;

// Launchers often give each host a copy of the code in a folder of its own.
std::string WithoutFolder(const std::string& frame) {
  const size_t slash = frame.rfind('/');
  return slash == std::string::npos ? frame
                                    : frame.substr(0, frame.find(' ')) + frame.substr(slash);
}

std::vector<StackGroup> FoldStacks(const std::vector<RankStack>& ranks) {
  std::map<Row, StackGroup> group_of_place;
  for (const RankStack& rank : ranks) {
    Row place = {rank.process().job(), rank.error()};
    for (const auto& thread : rank.threads()) {
      for (const std::string& frame : thread.frames()) place.push_back(WithoutFolder(frame));
      place.emplace_back();
    }
    group_of_place[place].push_back(rank);
  }
  std::vector<StackGroup> groups;
  for (auto& [place, group] : group_of_place) {
    std::ranges::sort(group, {}, [](const RankStack& rank) { return rank.process().rank(); });
    groups.push_back(std::move(group));
  }
  std::ranges::sort(groups, {}, [](const StackGroup& group) {
    return std::tuple(group[0].process().job(), group.size(), group[0].process().rank());
  });
  return groups;
}

Json StackGroupAsJson(const StackGroup& group) {
  Json json = {{"job", group[0].process().job()},
               {"ranks", Json::array()},
               {"threads", Json::array()},
               {"error", OrNull(group[0].has_error(), group[0].error())}};
  for (const RankStack& rank : group) {
    const v1::Process& process = rank.process();
    json["ranks"].push_back({{"rank", OrNull(process.has_rank(), process.rank())},
                             {"host", process.host()},
                             {"pid", process.pid()},
                             {"step", OrNull(process.has_step(), process.step())}});
  }
  for (const auto& thread : group[0].threads()) {
    json["threads"].push_back(
        {{"name", thread.name()}, {"frames", Row(thread.frames().begin(), thread.frames().end())}});
  }
  return json;
}

void AddStackLines(const StackGroup& group, Row& lines) {
  if (!lines.empty()) lines.emplace_back();
  std::vector<int64_t> ranks;
  std::vector<int64_t> pids;
  std::vector<int64_t> steps;
  Row hosts;
  for (const RankStack& rank : group) {
    ranks.push_back(rank.process().rank());
    pids.push_back(rank.process().pid());
    if (rank.process().has_step()) steps.push_back(rank.process().step());
    hosts.push_back(rank.process().host());
  }
  const v1::Process& first = group[0].process();
  const std::string where = TruncateList(FoldHosts(hosts));
  const std::string at_step = steps.empty() ? "" : ", at step " + TruncateList(FormatRanges(steps));
  lines.push_back(!first.has_rank()
                      ? absl::StrCat("Pid ", FormatRanges(pids), " on ", where)
                      : absl::StrCat(group.size() == 1 ? "Rank " : "Ranks ",
                                     TruncateList(FormatRanges(ranks)), " of ", first.job(),
                                     at_step, ", on ", where,
                                     group.size() == 1 ? absl::StrCat(", pid ", first.pid()) : ""));
  if (group[0].has_error()) lines.push_back("  No stack: " + group[0].error());
  for (const auto& thread : group[0].threads()) {
    lines.push_back("  " + thread.name());
    for (const std::string& frame : thread.frames()) lines.push_back("    " + frame);
  }
}

CommandResult RunStacks(const Arguments& arguments) {
  const auto typed = OptionsFromFlags(arguments, request::SelectorTable());
  if (!typed.ok()) return typed.status();
  const auto fleet = OpenFleet(arguments);
  if (!fleet.ok()) return fleet.status();
  v1::Selector selector;
  Store(*typed, selector);
  (*fleet)->Narrow(selector);
  const auto replies = (*fleet)->AskAll(&DaemonConnection::Stacks, selector);
  std::vector<RankStack> ranks;
  for (const auto& [host, list] : replies) {
    if (!list.ok()) continue;
    for (RankStack rank : list->ranks()) {
      if (!host.empty()) rank.mutable_process()->set_host(host);
      if (!arguments.IsOn("--threads") && rank.threads_size() > 1) {
        rank.mutable_threads()->DeleteSubrange(1, rank.threads_size() - 1);
      }
      ranks.push_back(std::move(rank));
    }
  }
  std::vector<HostError> errors = ErrorsOf(replies);
  if (!ranks.empty() && selector.ByteSizeLong() > 0) IgnoreNotFound(errors);
  Json json = {{"groups", Json::array()}};
  Row lines;
  for (const StackGroup& group : FoldStacks(ranks)) {
    AddStackLines(group, lines);
    json["groups"].push_back(StackGroupAsJson(group));
  }
  const ExitCode code = PrintResult(arguments, json, lines, errors, replies.size());
  const auto lacking = std::ranges::count_if(ranks, &RankStack::has_error);
  return lacking == 0 ? code : lacking < std::ssize(ranks) ? kPartial : kFailed;
}

}  // namespace

Command StacksCommand() {
  std::vector<Flag> flags = FlagsOf(request::SelectorTable());
  flags.push_back({"--threads", "", "Every thread, and not only the one that makes the steps"});
  return {"stacks", "Show where each rank is in Python, the odd one first", std::move(flags),
          "  npuctl stacks\n"
          "  npuctl stacks --certs-dir certs --slurm-job 4242 --rank-list 3 --threads",
          RunStacks};
}

}  // namespace npud
