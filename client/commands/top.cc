#include <mutex>
#include <thread>

#include "client/commands/commands.h"
#include "client/shell/screen.h"
#include "client/views/top_view.h"

namespace npud {
namespace {

using Statuses = std::vector<HostReply<v1::HostStatus>>;

constexpr std::chrono::seconds kRefreshPeriod{1};
constexpr std::chrono::milliseconds kRedrawPeriod{200};

std::vector<v1::Process> RanksOf(const Fleet& fleet, const Statuses& replies) {
  std::vector<v1::Process> ranks = fleet.Processes(replies);
  std::erase_if(ranks, [](const v1::Process& process) { return !process.default_target(); });
  SortWorstFirst(ranks);
  return ranks;
}

ExitCode ShowOnce(const Arguments& arguments, Fleet& fleet) {
  const Statuses replies = fleet.AskAll(&DaemonConnection::StepTimes);
  const std::vector<v1::Process> ranks = RanksOf(fleet, replies);
  return PrintResult(arguments, {{"processes", TopAsJson(ranks)}},
                     RenderTop(ranks, {}, SIZE_MAX, SIZE_MAX), ErrorsOf(replies), fleet.size(),
                     kNoJobs);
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

ExitCode RunTop(const Arguments& arguments, Fleet& fleet) {
  const bool once = arguments.IsOn("--once") || arguments.json() || !IsTerminal(stdout);
  return once ? ShowOnce(arguments, fleet) : ShowLive(fleet);
}

}  // namespace

Command TopCommand() {
  return {"top",
          "Watch the step times of every rank; q quits",
          {{"--once", "", "Print them once, as in a pipe"}},
          "  npuctl top\n"
          "  npuctl top --certs-dir certs --hostname 'node[01-16]' --once",
          WithFleet(RunTop)};
}

}  // namespace npud
