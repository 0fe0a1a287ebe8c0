#include <mutex>
#include <thread>

#include "analysis/why/why.h"
#include "client/commands/commands.h"
#include "client/connect/records.h"
#include "client/flags/trace_flags.h"
#include "client/shell/screen.h"
#include "client/views/top_view.h"
#include "common/api/endings.h"
#include "common/api/peers.h"

namespace npud {
namespace {

using Statuses = std::vector<HostReply<v1::HostStatus>>;

constexpr std::chrono::seconds kRefreshPeriod{1};
constexpr std::chrono::milliseconds kRedrawPeriod{200};
// Records are far larger than step times, so they are read at every third refresh.
constexpr int kRefreshesPerRecord = 3;

std::vector<v1::Process> RanksOf(const Fleet& fleet, const Statuses& replies) {
  std::vector<v1::Process> ranks = fleet.Processes(replies);
  std::erase_if(ranks, [](const v1::Process& process) { return !process.default_target(); });
  SortWorstFirst(ranks);
  return ranks;
}

v1::GetRecordsRequest LatestRecords(const Fleet& fleet) {
  v1::GetRecordsRequest request;
  fleet.Narrow(*request.mutable_selector());
  request.set_last_s(20);
  request.set_ended_within_s(0);
  request.set_max_spans(64);
  return request;
}

// A host that cannot give records, as an older one cannot, only leaves these facts out.
FactsByJob FactsFrom(RecordReplies replies) {
  FactsByJob facts;
  std::map<Peers, std::vector<const v1::Record*>> running;
  for (const v1::Record* record : JoinRecords(replies)) {
    const v1::Process& process = record->process();
    JobFacts& job = facts[PeersOf(process)];
    if (!record->has_ending()) running[PeersOf(process)].push_back(record);
    if (IsDeath(record->ending())) job.died.push_back(process.rank());
  }
  for (const auto& [job, records] : running) facts[job].waited_for = why::WaitedFor(records);
  return facts;
}

ExitCode ShowOnce(const Arguments& arguments, Fleet& fleet) {
  RecordReplies records(fleet.size());
  Statuses replies(fleet.size());
  fleet.InParallel([&](size_t index) {
    const auto daemon = fleet.Daemon(index);
    replies[index] = {fleet.name(index), daemon.ok() ? (*daemon)->StepTimes() : daemon.status()};
    if (replies[index].reply.ok()) records[index].reply = (*daemon)->Records(LatestRecords(fleet));
  });
  const std::vector<v1::Process> ranks = RanksOf(fleet, replies);
  const v1::Selector roles = RolesFromFlags(arguments);
  const FactsByJob facts = FactsFrom(std::move(records));
  return PrintResult(arguments, TopAsJson(ranks, facts, roles),
                     RenderTop(ranks, facts, {}, SIZE_MAX, SIZE_MAX, roles), ErrorsOf(replies),
                     fleet.size(), kNoJobs);
}

// Shows another command's answer until a key is typed, and returns that key.
char ShowAnswer(const Arguments& arguments, const Screen& screen, Row (*answer)(Fleet&)) {
  screen.Draw({"Asking..."});
  // Connections of its own, since those of the table may be dropped at any moment.
  const auto fleet = OpenFleet(arguments);
  const Row lines = fleet.ok() ? answer(**fleet) : Row{ErrorText(fleet.status())};
  for (size_t i = 0; fleet.ok() && i < (*fleet)->size(); ++i) (*fleet)->Disconnect(i);
  size_t top = 0;
  while (true) {
    const auto [width, height] = screen.size();
    const size_t end = std::min(lines.size(), top + std::max<size_t>(height, 2) - 1);
    Row page;
    for (size_t i = top; i < end; ++i) page.push_back(CutToWidth(Printable(lines[i]), width));
    page.push_back(CutToWidth(
        end < lines.size() ? "Space: more   Other keys: back   q: quit" : "Any key: back   q: quit",
        width));
    screen.Draw(page);
    const char key = screen.AwaitKey(kRefreshPeriod);
    if (key == ' ' && end < lines.size()) {
      top = end;
    } else if (key != 0) {
      return key;
    }
  }
}

// Each host is asked by a thread of its own, so a dead one does not hold up the others.
ExitCode ShowLive(const Arguments& arguments, Fleet& fleet) {
  struct Latest {
    std::mutex mutex;
    Statuses replies;
    RecordReplies records;
    bool has_new_records = false;
  };
  const auto latest = std::make_shared<Latest>();
  latest->records.resize(fleet.size());
  for (size_t i = 0; i < fleet.size(); ++i) {
    latest->replies.push_back({fleet.name(i), absl::UnavailableError("connecting")});
  }
  const auto follow = [&fleet, latest](size_t index) {
    for (int64_t refresh = 0;; ++refresh) {
      const auto daemon = fleet.Daemon(index);
      auto reply = daemon.ok() ? (*daemon)->StepTimes() : daemon.status();
      const bool reads_records = refresh % kRefreshesPerRecord == 0;
      auto records = reply.ok() && reads_records ? (*daemon)->Records(LatestRecords(fleet))
                                                 : absl::UnavailableError("");
      if (!reply.ok()) fleet.Disconnect(index);
      std::unique_lock lock(latest->mutex);
      latest->replies[index].reply = std::move(reply);
      if (reads_records) latest->records[index].reply = std::move(records);
      latest->has_new_records = latest->has_new_records || reads_records;
      lock.unlock();
      std::this_thread::sleep_for(kRefreshPeriod);
    }
  };
  std::thread([&fleet, follow] { fleet.InParallel(follow); }).detach();
  const Screen screen;
  FactsByJob facts;
  for (char key = 0; key != 'q';) {
    if (key == 'w' || key == 's') {
      key = ShowAnswer(arguments, screen, key == 'w' ? WhyLines : StackLines);
      continue;
    }
    std::unique_lock lock(latest->mutex);
    const std::vector<v1::Process> ranks = RanksOf(fleet, latest->replies);
    Row notes = DescribeErrors(ErrorsOf(latest->replies));
    if (std::exchange(latest->has_new_records, false)) facts = FactsFrom(latest->records);
    lock.unlock();
    if (ranks.empty() && notes.empty() && facts.empty()) notes.emplace_back(kNoJobs);
    notes.emplace_back("w: why   s: stacks   q: quit");
    const auto [width, height] = screen.size();
    screen.Draw(
        RenderTop(ranks, facts, std::move(notes), width, height, RolesFromFlags(arguments)));
    key = screen.AwaitKey(kRedrawPeriod);
  }
  return kSucceeded;
}

ExitCode RunTop(const Arguments& arguments, Fleet& fleet) {
  const bool once = arguments.IsOn("--once") || arguments.json() || !IsTerminal(stdout);
  return once ? ShowOnce(arguments, fleet) : ShowLive(arguments, fleet);
}

}  // namespace

Command TopCommand() {
  return {"top",
          "Watch the step times of every rank; w says why, s shows stacks, q quits",
          {{"--once", "", "Print them once, as in a pipe"}, RoleFlag()},
          "  npuctl top\n"
          "  npuctl top --certs-dir certs --hostname 'node[01-16]' --once",
          WithFleet(RunTop)};
}

}  // namespace npud
