#include "daemon/records/ended_records.h"

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>
#include <sys/wait.h>

#include "common/api/endings.h"
#include "common/api/peers.h"
#include "common/api/status.h"
#include "daemon/records/record_files.h"
#include "daemon/records/record_reader.h"
#include "daemon/system/departure.h"

namespace npud {
namespace {

// From the start of Python's shutdown. After that a rank is kept without its exit status.
constexpr std::chrono::seconds kExitTimeout{30};
// The kernel may tell the status only once the parent has collected it.
constexpr int kStatusAttempts = 5;
constexpr std::chrono::milliseconds kStatusPeriod{200};

daemon::StoredRecord ToStored(uid_t uid, const v1::Record& header, const v1::Record& rest) {
  daemon::StoredRecord stored;
  stored.set_format_version(kRecordFormatVersion);
  stored.set_uid(uid);
  *stored.mutable_header() = header;
  stored.set_rest(rest.SerializeAsString());
  return stored;
}

void SaveOrWarn(const std::string& folder, const std::string& name,
                const daemon::StoredRecord& stored) {
  const absl::Status status = SaveRecordFile(folder, name, stored);
  if (!status.ok()) spdlog::warn("{}; a restart will lose that record", ErrorText(status));
}

}  // namespace

EndedRecords::EndedRecords(EventLoop& loop, const Host& host, const std::string& state_dir)
    : loop_(loop),
      host_(host),
      folder_(state_dir.empty() ? "" : state_dir + "/records"),
      workers_(loop) {
  if (folder_.empty()) return;
  for (auto& [name, stored] : LoadRecordFiles(folder_)) {
    Entry& entry = entries_.emplace_back(
        Entry{.name = name, .uid = stored.uid(), .header = stored.header(), .is_saved = true});
    Keep(entry, std::make_shared<daemon::StoredRecord>(std::move(stored)));
  }
  EnforceLimits();
}

void EndedRecords::OnDeparture(Rank rank, Departure departure, int socket) {
  v1::Record::Ending ending = rank.memory ? ReadExit(rank.memory->get()) : v1::Record::Ending();
  if (is_closed_ || (departure == Departure::kRunsOn && !ending.orderly())) return;
  ending.set_unix_ms(host_.NowUnixMs());
  if (rank.is_being_stopped) ending.set_in_shutdown(true);
  const Time now = host_.Now();
  Entry& entry = entries_.emplace_back(
      Entry{.name = absl::StrCat(ending.unix_ms(), "-", rank.process.pid(), ".record"),
            .uid = rank.uid,
            .ended = now});
  rank.process.clear_capture_id();
  rank.process.clear_capture_state();
  *entry.header.mutable_process() = std::move(rank.process);
  *entry.header.mutable_ending() = std::move(ending);
  entry.header.set_accelerator(rank.has_accelerator);
  entry.is_of_ray = rank.is_of_ray;
  entry.read_rest = [memory = rank.memory, now] {
    v1::Record rest;
    v1::GetRecordsRequest request;
    request.set_max_spans(kMaxSpans);
    if (memory)
      ReadRecord(memory->get(), request, now, rest);
    else
      rest.set_error("the process had no recorder");
    return rest;
  };
  entry.pidfd = OpenPeerProcess(socket);
  if (entry.pidfd) {
    entry.exit_watch = loop_.WatchReadable(entry.pidfd.get(), [this, &entry] { OnExit(entry); });
    entry.exit_timer = loop_.RunAt(now + kExitTimeout, [this, &entry] { OnExit(entry); });
  } else {
    OnExit(entry);
  }
  EnforceLimits();
}

void EndedRecords::OnExit(Entry& entry) {
  const v1::Process& process = entry.header.process();
  v1::Record::Ending& ending = *entry.header.mutable_ending();
  if (const auto status = ExitStatusOf(static_cast<pid_t>(process.pid()), entry.pidfd.get())) {
    WIFSIGNALED(*status) ? ending.set_signal(WTERMSIG(*status))
                         : ending.set_exit_code(WEXITSTATUS(*status));
  } else if (entry.pidfd && ++entry.status_attempts < kStatusAttempts) {
    entry.exit_watch = nullptr;
    entry.exit_timer = loop_.RunAt(host_.Now() + kStatusPeriod, [this, &entry] { OnExit(entry); });
    return;
  }
  entry.exit_watch = entry.exit_timer = nullptr;
  entry.pidfd = {};
  if (entry.is_of_ray && !ending.orderly() && !ending.has_signal() &&
      (ending.has_exit_code() ? ending.exit_code() == 1 : process.idle())) {
    ending.set_by_ray(true);
  }
  if (IsDeath(ending)) {
    ++deaths_;
    spdlog::warn("rank {} of {} (pid {}) died at step {}: it {}", process.rank(),
                 Printable(PartName(process)), process.pid(), process.step(),
                 Printable(DescribeEnding(ending)));
  }
  Pack(entry);
}

void EndedRecords::Pack(const Entry& entry) {
  workers_.Run(
      [this, name = entry.name, uid = entry.uid, header = entry.header, read = entry.read_rest] {
        const auto stored = std::make_shared<daemon::StoredRecord>(ToStored(uid, header, read()));
        return [this, name, stored] {
          const auto kept = std::ranges::find(entries_, name, &Entry::name);
          if (kept == entries_.end()) return;
          Keep(*kept, stored);
          if (!folder_.empty()) {
            workers_.Run([this, folder = folder_, name, stored] {
              SaveOrWarn(folder, name, *stored);
              return [this, name] {
                const auto saved = std::ranges::find(entries_, name, &Entry::name);
                saved != entries_.end() ? void(saved->is_saved = true) : RemoveFile(name);
              };
            });
          }
          EnforceLimits();
        };
      });
}

void EndedRecords::Keep(Entry& entry, std::shared_ptr<const daemon::StoredRecord> stored) {
  entry.bytes = stored->ByteSizeLong();
  entry.read_rest = [stored = std::move(stored)] {
    v1::Record rest;
    if (!rest.ParseFromString(stored->rest())) {
      rest.Clear();
      rest.set_error("its saved record is damaged");
    }
    return rest;
  };
}

void EndedRecords::RemoveFile(const std::string& name) {
  workers_.Run([path = folder_ + "/" + name] {
    unlink(path.c_str());
    return nullptr;
  });
}

void EndedRecords::EnforceLimits() {
  const auto drop = [&](auto entry) {
    if (entry->is_saved) RemoveFile(entry->name);
    entries_.erase(entry);
  };
  while (!entries_.empty() &&
         SecondsSince(entries_.front()) > std::chrono::duration<double>(kMaxAge).count()) {
    drop(entries_.begin());
  }
  while (true) {
    size_t bytes = 0;
    for (const Entry& entry : entries_) bytes += entry.bytes;
    if (bytes <= kMaxBytes && entries_.size() <= kMaxRecords) return;
    std::map<uid_t, size_t> use;
    for (const Entry& entry : entries_) use[entry.uid] += bytes > kMaxBytes ? entry.bytes : 1;
    const uid_t user =
        std::ranges::max_element(use, {}, [](auto& each) { return each.second; })->first;
    drop(std::ranges::find(entries_, user, &Entry::uid));
  }
}

double EndedRecords::SecondsSince(const Entry& entry) const {
  if (entry.ended) return std::chrono::duration<double>(host_.Now() - *entry.ended).count();
  return std::max(0.0, (static_cast<double>(host_.NowUnixMs()) -
                        static_cast<double>(entry.header.ending().unix_ms())) /
                           1000);
}

std::vector<EndedRecords::Found> EndedRecords::VisibleTo(const Caller& caller) {
  EnforceLimits();
  std::vector<Found> found;
  for (const Entry& entry : entries_) {
    if (!caller.Sees(entry.uid)) continue;
    found.push_back({entry.header, entry.read_rest});
    found.back().header.mutable_ending()->set_ago_s(SecondsSince(entry));
  }
  return found;
}

void EndedRecords::Close() {
  is_closed_ = true;
  if (folder_.empty()) return;
  for (const Entry& entry : entries_) {
    if (!entry.is_saved)
      SaveOrWarn(folder_, entry.name, ToStored(entry.uid, entry.header, entry.read_rest()));
  }
}

}  // namespace npud
