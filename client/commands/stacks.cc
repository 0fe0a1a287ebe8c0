#include <absl/strings/str_cat.h>

#include <algorithm>

#include "client/base/program.h"
#include "client/base/py_spy.h"
#include "client/commands/commands.h"
#include "client/flags/trace_flags.h"
#include "common/api/option_text.h"
#include "common/api/peers.h"

namespace npud {
namespace {

using RankStack = v1::StackList::Rank;
// Ranks of one job that are in the same place.
using StackGroup = std::vector<RankStack>;

std::vector<StackGroup> FoldStacks(const std::vector<RankStack>& ranks) {
  std::map<Row, StackGroup> group_of_place;
  for (const RankStack& rank : ranks) {
    Row place = {rank.process().job(), rank.process().role(), rank.error()};
    for (const auto* threads : {&rank.threads(), &rank.workers()}) {
      for (const auto& thread : *threads) {
        for (const std::string& frame : thread.frames()) place.push_back(WithoutFolder(frame));
        place.emplace_back();
      }
    }
    group_of_place[place].push_back(rank);
  }
  std::vector<StackGroup> groups;
  for (auto& [place, group] : group_of_place) {
    std::ranges::sort(group, {}, [](const RankStack& rank) { return rank.process().rank(); });
    groups.push_back(std::move(group));
  }
  std::ranges::sort(groups, {}, [](const StackGroup& group) {
    return std::tuple(group[0].process().job(), group[0].process().role(), group.size(),
                      group[0].process().rank());
  });
  return groups;
}

Json StackGroupAsJson(const StackGroup& group) {
  Json json = {
      {"job", group[0].process().job()}, {"role", TextOrNull(group[0].process().role())},
      {"ranks", Json::array()},          {"threads", Json::array()},
      {"workers", Json::array()},        {"error", OrNull(group[0].has_error(), group[0].error())}};
  for (const RankStack& rank : group) {
    const v1::Process& process = rank.process();
    json["ranks"].push_back({{"rank", OrNull(process.has_rank(), process.rank())},
                             {"host", process.host()},
                             {"pid", process.pid()},
                             {"step", OrNull(process.has_step(), process.step())}});
  }
  for (const auto& [key, threads] :
       {std::pair("threads", &group[0].threads()), std::pair("workers", &group[0].workers())}) {
    for (const auto& thread : *threads) {
      json[key].push_back({{"name", thread.name()},
                           {"frames", Row(thread.frames().begin(), thread.frames().end())}});
    }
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
  // Processes that are in no process group are all rank 0.
  const bool is_one_rank = std::ranges::count(ranks, ranks[0]) == std::ssize(ranks);
  lines.push_back(
      !first.has_rank()
          ? absl::StrCat("Pid ", FormatRanges(pids), " on ", where)
          : absl::StrCat(is_one_rank ? "Rank " : "Ranks ", TruncateList(FormatRanges(ranks)),
                         " of ", PartName(first), at_step, ", on ", where,
                         is_one_rank ? ", pid " + TruncateList(FormatRanges(pids)) : ""));
  if (group[0].has_error()) lines.push_back("  No stack: " + group[0].error());
  for (const auto* threads : {&group[0].threads(), &group[0].workers()}) {
    for (const auto& thread : *threads) {
      lines.push_back("  " + thread.name());
      for (const std::string& frame : thread.frames()) lines.push_back("    " + frame);
    }
  }
}

// Workers stay if the rank waits for its data loader, since the cause is then in them.
void KeepSteppingThread(RankStack& rank) {
  if (rank.threads_size() > 1) rank.mutable_threads()->DeleteSubrange(1, rank.threads_size() - 1);
  const auto is_loader = [](const std::string& frame) {
    return frame.find("/torch/utils/data/") != std::string::npos ||
           frame.find("/mindspore/dataset/") != std::string::npos;
  };
  if (rank.threads().empty() || std::ranges::none_of(rank.threads(0).frames(), is_loader))
    rank.clear_workers();
}

std::vector<RankStack> RanksIn(const std::vector<HostReply<v1::StackList>>& replies) {
  std::vector<RankStack> ranks;
  for (const auto& [host, list] : replies) {
    if (!list.ok()) continue;
    for (RankStack rank : list->ranks()) {
      if (!host.empty()) rank.mutable_process()->set_host(host);
      ranks.push_back(std::move(rank));
    }
  }
  return ranks;
}

// For this host's processes that gave no stack. If the daemon knows none of `pids`, it reads those.
void AddFromPySpy(const v1::Selector& selector, std::vector<RankStack>& ranks,
                  std::vector<HostError>& errors) {
  if (ranks.empty() && !selector.pids().empty()) {
    for (const int64_t pid : selector.pids()) {
      RankStack& rank = ranks.emplace_back();
      rank.mutable_process()->set_pid(pid);
      rank.mutable_process()->set_host(Uname().nodename);
      rank.set_error("the process has no shim that is connected to npud");
    }
    errors.clear();
  }
  for (RankStack& rank : ranks) {
    if (!rank.has_error()) continue;
    const auto threads = ReadStacksWithPySpy(rank.process().pid());
    if (threads.ok() && !threads->empty()) {
      rank.clear_error();
      rank.mutable_threads()->Assign(threads->begin(), threads->end());
    } else if (!threads.ok()) {
      rank.set_error(rank.error() + "; " + ErrorText(threads.status()));
    }
  }
}

CommandResult RunStacks(const Arguments& arguments) {
  const auto typed = OptionsFromFlags(arguments, request::SelectorTable());
  if (!typed.ok()) return typed.status();
  if (arguments.IsOn("--folded") && !arguments.Has("--duration"))
    return Invalid("--folded needs --duration, as in --duration 10s");
  const auto fleet = OpenFleet(arguments);
  if (!fleet.ok()) return fleet.status();
  v1::Selector selector;
  Store(*typed, selector);
  (*fleet)->Narrow(selector);
  if (arguments.Has("--duration")) return RunSampledStacks(arguments, **fleet, selector);
  const auto replies = (*fleet)->AskAll(&DaemonConnection::Stacks, selector);
  std::vector<RankStack> ranks = RanksIn(replies);
  std::vector<HostError> errors = ErrorsOf(replies);
  if (!ranks.empty() && selector.ByteSizeLong() > 0) IgnoreNotFound(errors);
  if ((*fleet)->name(0).empty() && HasPySpy()) AddFromPySpy(selector, ranks, errors);
  if (!arguments.IsOn("--threads")) std::ranges::for_each(ranks, KeepSteppingThread);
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

Row StackLines(Fleet& fleet) {
  v1::Selector selector;
  fleet.Narrow(selector);
  const auto replies = fleet.AskAll(&DaemonConnection::Stacks, selector);
  std::vector<RankStack> ranks = RanksIn(replies);
  std::ranges::for_each(ranks, KeepSteppingThread);
  Row lines;
  for (const StackGroup& group : FoldStacks(ranks)) AddStackLines(group, lines);
  std::ranges::move(DescribeErrors(ErrorsOf(replies)), std::back_inserter(lines));
  return lines;
}

Command StacksCommand() {
  std::vector<Flag> flags = FlagsOf(request::SelectorTable());
  flags.push_back({"--threads", "",
                   "Show every thread and child process, not only the thread that runs the steps"});
  flags.push_back(
      {"--duration", "TIME", "Sample for this long, and show where the time was spent"});
  flags.push_back({"--folded", "", "With --duration, print folded stacks for flame-graph tools"});
  return {"stacks",
          "Show the Python stack of each rank; ranks that differ from the others come first",
          std::move(flags),
          "  npuctl stacks\n"
          "  npuctl stacks --duration 10s --folded\n"
          "  npuctl stacks --certs-dir certs --slurm-job 4242 --rank-list 3 --threads",
          RunStacks};
}

}  // namespace npud
