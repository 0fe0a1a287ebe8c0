#include <mutex>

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
// From more hosts it reads only summaries, which tell who has died but not who is waited for.
constexpr size_t kMaxHostsWithRecords = 256;

std::vector<v1::Process> RanksOf(const Fleet& fleet, Statuses replies) {
  std::vector<v1::Process> ranks = fleet.Processes(std::move(replies));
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
  if (fleet.size() > kMaxHostsWithRecords) request.set_summarize_last_s(request.last_s());
  return request;
}

// A host that cannot give records, as an older one cannot, only leaves these facts out.
FactsByJob FactsFrom(RecordReplies replies) {
  FactsByJob facts;
  std::map<Peers, std::vector<const v1::Record*>> running;
  for (const v1::Record* record : JoinRecords(replies)) {
    const v1::Process& process = record->process();
    JobFacts& job = facts[PeersOf(process)];
    if (!record->has_ending() && !record->has_summary())
      running[PeersOf(process)].push_back(record);
    if (IsDeath(record->ending())) job.died.push_back(process.rank());
  }
  for (const auto& [job, records] : running) facts[job].waited_for = why::WaitedFor(records);
  return facts;
}

// Reads the records too if there is a `request`.
net::Task ReadHost(Fleet& fleet, size_t index, const v1::GetRecordsRequest* request,
                   absl::StatusOr<v1::HostStatus>& status,
                   absl::StatusOr<v1::RecordList>& records) {
  const Connection daemon = co_await fleet.Connect(index);
  if (!daemon.ok()) {
    status = daemon.status();
    co_return;
  }
  status = co_await (*daemon)->StepTimes();
  if (status.ok() && request != nullptr) records = co_await (*daemon)->Records(*request);
}

ExitCode ShowOnce(const Arguments& arguments, Fleet& fleet) {
  RecordReplies records(fleet.size());
  Statuses replies(fleet.size());
  const v1::GetRecordsRequest request = LatestRecords(fleet);
  fleet.ForEach([&](size_t index) {
    replies[index].host = fleet.name(index);
    return ReadHost(fleet, index, &request, replies[index].reply, records[index].reply);
  });
  const std::vector<v1::Process> ranks = RanksOf(fleet, replies);
  const v1::Selector roles = RolesFromFlags(arguments);
  const FactsByJob facts = FactsFrom(std::move(records));
  return PrintResult(arguments, TopAsJson(ranks, facts, roles),
                     RenderTop(ranks, facts, {}, SIZE_MAX, SIZE_MAX, roles), ErrorsOf(replies),
                     fleet.size(), kNoJobs);
}

// Shows another command's answer until a key is typed, and returns that key.
char ShowAnswer(Fleet& fleet, const Screen& screen, Row (*answer)(Fleet&)) {
  screen.Draw({"Asking..."});
  const Row lines = answer(fleet);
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

// What the I/O thread has last read from each host.
struct LatestReplies {
  std::mutex mutex;
  Statuses replies;
  RecordReplies records;
  bool has_new_records = false;
};

// Refreshes one share of the hosts for ever, so that a dead host does not hold up the other shares.
net::Task RefreshShare(Fleet& fleet, size_t share, LatestReplies& latest) {
  const v1::GetRecordsRequest request = LatestRecords(fleet);
  for (int64_t refresh = 0;; ++refresh) {
    const auto* wanted = refresh % kRefreshesPerRecord == 0 ? &request : nullptr;
    for (size_t index = share; index < fleet.size(); index += fleet.width()) {
      absl::StatusOr<v1::HostStatus> status;
      absl::StatusOr<v1::RecordList> records;
      co_await ReadHost(fleet, index, wanted, status, records);
      if (!status.ok()) fleet.Disconnect(index);
      const std::lock_guard lock(latest.mutex);
      latest.replies[index].reply = std::move(status);
      if (wanted == nullptr) continue;
      latest.records[index].reply = std::move(records);
      latest.has_new_records = true;
    }
    co_await net::Sleep(kRefreshPeriod);
  }
}

ExitCode ShowLive(const Arguments& arguments, Fleet& fleet) {
  const auto latest = std::make_shared<LatestReplies>();
  latest->records.resize(fleet.size());
  for (size_t i = 0; i < fleet.size(); ++i) {
    latest->replies.push_back({fleet.name(i), absl::UnavailableError("connecting")});
  }
  fleet.KeepConnections(true);
  for (size_t share = 0; share < fleet.width(); ++share)
    net::Spawn([&fleet, share, latest] { return RefreshShare(fleet, share, *latest); });
  const Screen screen;
  FactsByJob facts;
  for (char key = 0; key != 'q';) {
    if (key == 'w' || key == 's') {
      key = ShowAnswer(fleet, screen, key == 'w' ? WhyLines : StackLines);
      continue;
    }
    std::unique_lock lock(latest->mutex);
    Statuses replies = latest->replies;
    std::optional<RecordReplies> records;
    if (std::exchange(latest->has_new_records, false)) records = latest->records;
    lock.unlock();
    Row notes = DescribeErrors(ErrorsOf(replies));
    const std::vector<v1::Process> ranks = RanksOf(fleet, std::move(replies));
    if (records) facts = FactsFrom(*std::move(records));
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
  return {
      "top",
      "Watch the step times of every rank (keys: w for why, s for stacks, q to quit)",
      {{"--once", "", "Print the table once and exit (default when the output is not a terminal)"},
       RoleFlag()},
      "  npuctl top\n"
      "  npuctl top --certs-dir certs --hostname 'node[01-16]' --once",
      WithFleet(RunTop)};
}

}  // namespace npud
