#include <mutex>
#include <nlohmann/json.hpp>
#include <thread>

#include "client/commands/commands.h"
#include "client/connect/fleet.h"
#include "client/shell/screen.h"
#include "client/views/top_view.h"

namespace npud {
namespace {

using Statuses = std::vector<HostReply<v1::HostStatus>>;

constexpr std::chrono::seconds kRefreshPeriod{1};
constexpr std::chrono::milliseconds kRedrawPeriod{200};

std::vector<v1::Process> RanksOf(const Fleet& fleet, const Statuses& replies) {
  std::vector<v1::Process> ranks;
  for (const auto& [host, status] : replies) {
    if (!status.ok()) continue;
    for (const v1::Process& process : status->processes()) {
      if (!process.default_target() || !fleet.Includes(process)) continue;
      ranks.push_back(process);
      if (!host.empty()) ranks.back().set_host(host);
    }
  }
  SortByTrouble(ranks);
  return ranks;
}

ExitCode ShowOnce(const Arguments& arguments, Fleet& fleet) {
  const Statuses replies = fleet.AskAll<v1::HostStatus>(&DaemonConnection::StepTimes);
  const std::vector<v1::Process> ranks = RanksOf(fleet, replies);
  Json json = {{"processes", TopAsJson(ranks)}};
  const ExitCode code = ReportErrors(ErrorsOf(replies), replies.size(), &json);
  if (arguments.json()) {
    PrintJson(json);
    return code;
  }
  for (const std::string& line : RenderTop(ranks, {}, SIZE_MAX, SIZE_MAX)) PrintLine(line);
  if (ranks.empty() && code == kSucceeded) PrintLine(kNoJobs);
  return code;
}

// Each host is asked by a thread of its own, so a dead one does not hold up the others.
ExitCode ShowLive(Fleet& fleet) {
  struct Latest {
    std::mutex mutex;
    Statuses replies;
  };
  const auto latest = std::make_shared<Latest>();
  for (size_t i = 0; i < fleet.size(); ++i) {
    latest->replies.push_back({fleet.name(i), absl::UnavailableError("connecting")});
  }
  const auto follow = [&fleet, latest](size_t index) {
    while (true) {
      const auto daemon = fleet.Daemon(index);
      auto reply = daemon.ok() ? (*daemon)->StepTimes() : daemon.status();
      if (!reply.ok()) fleet.Disconnect(index);
      std::unique_lock lock(latest->mutex);
      latest->replies[index].reply = std::move(reply);
      lock.unlock();
      std::this_thread::sleep_for(kRefreshPeriod);
    }
  };
  std::thread([&fleet, follow] { fleet.InParallel(follow); }).detach();
  const Screen screen;
  do {
    std::unique_lock lock(latest->mutex);
    const std::vector<v1::Process> ranks = RanksOf(fleet, latest->replies);
    Row notes = DescribeErrors(ErrorsOf(latest->replies));
    lock.unlock();
    if (ranks.empty() && notes.empty()) notes.emplace_back(kNoJobs);
    const auto [width, height] = screen.size();
    screen.Draw(RenderTop(ranks, std::move(notes), width, height));
  } while (!screen.AwaitQuit(kRedrawPeriod));
  return kSucceeded;
}

ExitCode RunTop(const Arguments& arguments) {
  const auto fleet = Fleet::Open(arguments);
  if (!fleet.ok()) return FailToOpen(arguments, fleet.status());
  const bool once = arguments.IsOn("--once") || arguments.json() || !IsTerminal(stdout);
  return once ? ShowOnce(arguments, **fleet) : ShowLive(**fleet);
}

}  // namespace

Command TopCommand() {
  return {"top",
          "Watch the step times of every rank; q quits",
          {{"--once", "", "Print them once, as in a pipe"}},
          "  npuctl top\n"
          "  npuctl top --certs-dir certs --hostname 'node[01-16]' --once",
          RunTop};
}

}  // namespace npud
