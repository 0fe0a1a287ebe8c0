#include "client/fetch/fetch.h"

#include <absl/strings/str_cat.h>

#include <set>

#include "client/base/parallel.h"
#include "client/capture/outcome.h"
#include "client/fetch/download.h"
#include "common/api/capture_state.h"
#include "common/api/validate.h"

namespace npud {
namespace {

constexpr size_t kHostsAtATime = 16;
constexpr int kClockSamples = 5;

struct RankCopy {
  const v1::FileList::Rank* listed = nullptr;
  std::string prefix;  // Keeps apart two ranks' files of the same name.
  absl::Status status;
  Json files = Json::array();
};

struct HostCopy {
  size_t index = 0;  // In the fleet.
  std::string name;
  std::string id;
  std::vector<RankCopy> ranks;
  Json clock = Json::object();
};

std::string TopName(const RankCopy& rank) {
  const std::string& path = rank.listed->result().path();
  return rank.prefix + path.substr(path.rfind('/') + 1);
}

// The host's clock less this one's, from the quickest of a few round trips.
Json MeasureClock(DaemonConnection& daemon) {
  const auto now_ns = [] {
    return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  };
  Json best = {{"clock_offset_ns", nullptr}, {"clock_error_ns", nullptr}};
  for (int sample = 0; sample < kClockSamples; ++sample) {
    const int64_t before = now_ns();
    const auto version = net::Await(daemon.Version());
    const int64_t half = (now_ns() - before) / 2;
    if (!version.ok() || version->unix_ns() <= 0) break;
    if (sample > 0 && best["clock_error_ns"] <= half) continue;
    best = {{"clock_offset_ns", version->unix_ns() - before - half}, {"clock_error_ns", half}};
  }
  return best;
}

Outcome OutcomeOf(const std::string& id, const std::vector<HostReply<v1::FileList>>& lists) {
  CaptureReplies parts;
  for (const auto& [host, list] : lists) {
    if (!list.ok()) {
      parts.push_back({host, list.status()});
      continue;
    }
    v1::Capture part = list->capture();  // An older daemon leaves it out.
    part.set_id(list->id());
    part.set_daemon(list->daemon());
    for (const v1::FileList::Rank& rank : list->ranks()) *part.add_ranks() = rank.result();
    parts.push_back({host, std::move(part)});
  }
  return Merge(id, parts, nullptr);
}

std::vector<HostCopy> PlanCopies(const std::vector<HostReply<v1::FileList>>& lists,
                                 FetchProgress& totals) {
  std::vector<HostCopy> hosts;
  std::set<std::string> daemons;
  std::set<std::string> names;
  for (size_t index = 0; index < lists.size(); ++index) {
    const auto& [name, list] = lists[index];
    if (!list.ok() || list->ranks().empty() || !daemons.insert(list->daemon()).second) continue;
    HostCopy& host = hosts.emplace_back(
        HostCopy{index, name.empty() ? list->ranks(0).result().host() : name, list->id()});
    for (const v1::FileList::Rank& listed : list->ranks()) {
      RankCopy& rank = host.ranks.emplace_back(RankCopy{&listed});
      if (!listed.error().empty()) rank.status = absl::UnknownError(listed.error());
      if (rank.status.ok() && !names.insert(TopName(rank)).second) {
        rank.prefix = absl::StrCat("host", index, "_rank", listed.result().rank(), "_pid",
                                   listed.result().pid(), "_");
      }
      for (const auto& file : listed.files())
        totals.bytes += std::clamp<int64_t>(file.size_bytes(), 0, int64_t{1} << 42);
      ++totals.ranks;
    }
  }
  return hosts;
}

void CopyHost(Fleet& fleet, const DownloadFolder& folder, HostCopy& host, FetchProgress& totals) {
  const Connection connection = net::Await(fleet.Connect(host.index));
  if (!connection.ok()) {
    for (RankCopy& rank : host.ranks) rank.status.Update(connection.status());
    return;
  }
  DaemonConnection& daemon = **connection;
  host.clock = MeasureClock(daemon);
  for (RankCopy& rank : host.ranks) {
    v1::ReadFileRequest request;
    request.set_id(host.id);
    request.set_path(rank.listed->result().path());
    for (const auto& file : rank.listed->files()) {
      request.set_name(file.name());
      const std::string name = rank.prefix + file.name();
      const auto digest = folder.Download(daemon, request, name,
                                          std::clamp<int64_t>(file.size_bytes(), 0, INT64_MAX - 1),
                                          totals.bytes_done);
      if (!digest.ok()) {
        rank.status = {digest.status().code(), file.name() + ": " + ErrorText(digest.status())};
        break;
      }
      rank.files.push_back(
          {{"name", name}, {"size_bytes", file.size_bytes()}, {"sha256", *digest}});
    }
    ++totals.ranks_done;
  }
}

void AddCopies(const HostCopy& host, const std::string& folder, FetchResult& result) {
  Json entry = {{"host", host.name}};
  entry.update(host.clock);
  result.manifest["hosts"].push_back(entry);
  for (const RankCopy& rank : host.ranks) {
    const v1::RankResult& source = rank.listed->result();
    const std::string path = folder + "/" + TopName(rank);
    result.manifest["ranks"].push_back({{"host", host.name},
                                        {"rank", source.rank()},
                                        {"pid", source.pid()},
                                        {"role", TextOrNull(source.role())},
                                        {"state", StateName(source.state())},
                                        {"source", source.path()},
                                        {"path", OrNull(rank.status.ok(), path)},
                                        {"files", rank.files},
                                        {"error", ErrorOrNull(rank.status)}});
    if (rank.status.ok()) {
      result.paths.push_back(path);
    } else {
      result.failures.push_back(
          absl::StrCat(host.name, ", rank ", source.rank(), ": ", rank.status.message()));
    }
  }
}

}  // namespace

FetchResult Fetch(Fleet& fleet, const std::string& id, const std::string& path,
                  const std::function<void(const FetchProgress&)>& progress) {
  auto lists = fleet.AskAll(&DaemonConnection::ListFiles, id);
  const Outcome outcome = OutcomeOf(id, lists);
  for (const size_t index : outcome.foreign) lists[index].reply = v1::FileList();
  FetchProgress totals;
  std::vector<HostCopy> hosts = PlanCopies(lists, totals);
  FetchResult result{.manifest = {{"id", hosts.empty() ? id : hosts[0].id},
                                  {"output", path},
                                  {"hosts", Json::array()},
                                  {"ranks", Json::array()}},
                     .errors = outcome.errors,
                     .gaps = outcome.gaps};
  absl::StatusOr<DownloadFolder> folder;  // Not made unless there is something to copy.
  if (!hosts.empty()) {
    folder = DownloadFolder::Open(path);
    if (!folder.ok()) result.errors = {{"", folder.status()}};
  }
  result.manifest.update(GapsAsJson(result.gaps));
  result.manifest.update(ErrorsAsJson(result.errors));
  if (!folder.ok()) return result;
  ParallelFor(
      hosts.size(), std::min(kHostsAtATime, fleet.width()),
      [&](size_t i) { CopyHost(fleet, *folder, hosts[i], totals); }, [&] { progress(totals); });
  result.bytes = totals.bytes_done;
  for (const HostCopy& host : hosts) AddCopies(host, path, result);
  result.manifest["manifest_version"] = 1;
  // Not named .json, because some viewers read every such file in a folder as a trace.
  const std::string name =
      (request::CheckId(hosts[0].id).ok() ? hosts[0].id : "capture") + ".manifest";
  result.manifest_written = folder->Write(name, JsonText(result.manifest, 1));
  return result;
}

}  // namespace npud
