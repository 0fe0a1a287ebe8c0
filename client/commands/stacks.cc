#include <absl/strings/str_cat.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "client/capture/trace_flags.h"
#include "client/commands/commands.h"
#include "client/connect/fleet.h"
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
    std::sort(group.begin(), group.end(), [](const RankStack& a, const RankStack& b) {
      return a.process().rank() < b.process().rank();
    });
    groups.push_back(std::move(group));
  }
  const auto order = [](const StackGroup& group) {
    return std::tuple(group[0].process().job(), group.size(), group[0].process().rank());
  };
  std::sort(groups.begin(), groups.end(),
            [&](const auto& a, const auto& b) { return order(a) < order(b); });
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

void PrintStackGroup(const StackGroup& group) {
  std::vector<int64_t> ranks;
  std::vector<int64_t> pids;
  std::vector<int64_t> steps;
  Row hosts;
  for (const RankStack& rank : group) {
    ranks.push_back(rank.process().rank());
    pids.push_back(rank.process().pid());
    steps.push_back(rank.process().step());
    hosts.push_back(rank.process().host());
  }
  const v1::Process& first = group[0].process();
  const std::string where = Clipped(FoldHosts(hosts));
  PrintLine(!first.has_rank()
                ? absl::StrCat("Pid ", FormatRanges(pids), " on ", where)
                : absl::StrCat(group.size() == 1 ? "Rank " : "Ranks ", Clipped(FormatRanges(ranks)),
                               " of ", first.job(), ", at step ", Clipped(FormatRanges(steps)),
                               ", on ", where,
                               group.size() == 1 ? absl::StrCat(", pid ", first.pid()) : ""));
  if (group[0].has_error()) PrintLine("  No stack: " + group[0].error());
  for (const auto& thread : group[0].threads()) {
    PrintLine("  " + thread.name());
    for (const std::string& frame : thread.frames()) PrintLine("    " + frame);
  }
}

ExitCode RunStacks(const Arguments& arguments) {
  const auto typed = OptionsFromFlags(arguments, request::SelectorTable());
  if (!typed.ok()) return Fail(arguments, kUsage, ErrorText(typed.status()));
  const auto fleet = Fleet::Open(arguments);
  if (!fleet.ok()) return FailToOpen(arguments, fleet.status());
  v1::Selector selector;
  Store(*typed, selector);
  (*fleet)->Narrow(selector);
  const auto replies = (*fleet)->AskAll<v1::StackList>(
      [&](DaemonConnection& daemon) { return daemon.Stacks(selector); });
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
  if (!ranks.empty() && selector.ByteSizeLong() > 0) {
    std::erase_if(errors, [](const HostError& error) { return absl::IsNotFound(error.status); });
  }
  Json json = {{"groups", Json::array()}};
  for (const StackGroup& group : FoldStacks(ranks)) {
    if (!arguments.json() && !json["groups"].empty()) PrintLine("");
    if (!arguments.json()) PrintStackGroup(group);
    json["groups"].push_back(StackGroupAsJson(group));
  }
  const ExitCode code = ReportErrors(errors, replies.size(), &json);
  if (arguments.json()) PrintJson(json);
  const auto lacking =
      std::count_if(ranks.begin(), ranks.end(), std::mem_fn(&RankStack::has_error));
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
