#include "client/fetch/fetch.h"

#include <absl/strings/str_cat.h>

#include <future>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "client/fetch/download.h"
#include "client/shell/progress.h"
#include "common/api/capture_state.h"
#include "common/api/validate.h"

namespace npud {
namespace {

constexpr size_t kHostsAtATime = 16;
constexpr int kClockSamples = 5;

struct RankCopy {
  const v1::FileList::Rank* listed = nullptr;
  std::string prefix;  // Keeps apart two ranks' files of the same name.
  std::string error;
  Json files = Json::array();
};

struct HostCopy {
  size_t index = 0;  // In the fleet.
  std::string name;
  std::string id;
  std::vector<RankCopy> ranks;
  Json clock = Json::object();
};

struct Totals {
  std::atomic<int64_t> bytes_done = 0;
  std::atomic<int64_t> ranks_done = 0;
  int64_t bytes = 0;
  int64_t ranks = 0;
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
    const auto version = daemon.Version();
    const int64_t half = (now_ns() - before) / 2;
    if (!version.ok() || version->unix_ns() <= 0) break;
    if (sample > 0 && best["clock_error_ns"] <= half) continue;
    best = {{"clock_offset_ns", version->unix_ns() - before - half}, {"clock_error_ns", half}};
  }
  return best;
}

std::vector<HostCopy> PlanCopies(const std::vector<HostReply<v1::FileList>>& lists,
                                 Totals& totals) {
  std::vector<HostCopy> hosts;
  std::set<std::string> daemons;
  std::set<std::string> names;
  for (size_t index = 0; index < lists.size(); ++index) {
    const auto& [name, list] = lists[index];
    if (!list.ok() || list->ranks().empty() || !daemons.insert(list->daemon()).second) continue;
    HostCopy& host = hosts.emplace_back(
        HostCopy{index, name.empty() ? list->ranks(0).result().host() : name, list->id()});
    for (const v1::FileList::Rank& listed : list->ranks()) {
      RankCopy& rank =
          host.ranks.emplace_back(RankCopy{.listed = &listed, .error = listed.error()});
      if (rank.error.empty() && !names.insert(TopName(rank)).second) {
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

void CopyHost(DaemonConnection& daemon, const DownloadFolder& folder, HostCopy& host,
              Totals& totals) {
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
        rank.error = file.name() + ": " + ErrorText(digest.status());
        break;
      }
      rank.files.push_back(
          {{"name", name}, {"size_bytes", file.size_bytes()}, {"sha256", *digest}});
    }
    ++totals.ranks_done;
  }
}

void CopyAll(Fleet& fleet, const DownloadFolder& folder, std::vector<HostCopy>& hosts,
             Totals& totals, FILE* out) {
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> copiers;
  while (copiers.size() < std::min(hosts.size(), kHostsAtATime)) {
    copiers.push_back(std::async(std::launch::async, [&] {
      for (size_t i = next++; i < hosts.size(); i = next++)
        CopyHost(**fleet.Daemon(hosts[i].index), folder, hosts[i], totals);
    }));
  }
  ProgressDisplay display(out);
  for (const auto& copier : copiers) {
    while (copier.wait_for(std::chrono::milliseconds(200)) != std::future_status::ready) {
      display.Show(absl::StrCat("Fetching: ", totals.ranks_done.load(), " of ",
                                Counted(totals.ranks, "rank")),
                   ", " + FormatBytes(totals.bytes_done) + " of " + FormatBytes(totals.bytes));
    }
  }
}

// Returns how many ranks were copied whole.
int64_t DescribeCopies(const std::vector<HostCopy>& hosts, const std::string& path, Json& report) {
  constexpr int kMaxErrorLines = 16;
  int64_t whole = 0;
  int failed = 0;
  for (const HostCopy& host : hosts) {
    Json entry = {{"host", host.name}};
    entry.update(host.clock);
    report["hosts"].push_back(entry);
    for (const RankCopy& rank : host.ranks) {
      const v1::RankResult& result = rank.listed->result();
      const bool is_whole = rank.error.empty();
      whole += static_cast<int>(is_whole);
      report["ranks"].push_back({{"host", host.name},
                                 {"rank", result.rank()},
                                 {"pid", result.pid()},
                                 {"state", StateName(result.state())},
                                 {"source", result.path()},
                                 {"path", is_whole ? Json(path + "/" + TopName(rank)) : Json()},
                                 {"files", rank.files},
                                 {"error", is_whole ? Json() : Json(rank.error)}});
      if (!is_whole && ++failed <= kMaxErrorLines)
        PrintNotice(absl::StrCat(host.name, ", rank ", result.rank(), ": ", rank.error));
    }
  }
  if (failed > kMaxErrorLines)
    PrintNotice(absl::StrCat("and ", failed - kMaxErrorLines, " more; the manifest has them all"));
  return whole;
}

}  // namespace

ExitCode Fetch(const Arguments& arguments, Fleet& fleet, const std::string& id,
               const std::string& path, Json& report) {
  const auto lists =
      fleet.AskAll<v1::FileList>([&](DaemonConnection& daemon) { return daemon.ListFiles(id); });
  Totals totals;
  std::vector<HostCopy> hosts = PlanCopies(lists, totals);
  std::vector<HostError> errors = ErrorsOf(lists);
  report = {{"id", hosts.empty() ? id : hosts[0].id},
            {"output", path},
            {"hosts", Json::array()},
            {"ranks", Json::array()}};
  if (hosts.empty()) return std::max(kFailed, ReportErrors(errors, errors.size(), &report));
  std::erase_if(errors, [](const HostError& error) { return absl::IsNotFound(error.status); });
  const auto folder = DownloadFolder::Open(path);
  if (!folder.ok()) return ReportErrors({{"", folder.status()}}, 1, &report);

  CopyAll(fleet, *folder, hosts, totals, arguments.json() ? stderr : stdout);
  const int64_t whole = DescribeCopies(hosts, path, report);
  ReportErrors(errors, lists.size(), &report);
  report["manifest_version"] = 1;
  // Not named .json, because some viewers read every such file in a folder as a trace.
  const std::string manifest =
      (IsValidCaptureId(hosts[0].id) ? hosts[0].id : "capture") + ".manifest";
  const absl::Status written =
      folder->Write(manifest, report.dump(1, ' ', false, Json::error_handler_t::replace));
  if (!written.ok()) PrintNotice(ErrorText(written));
  if (!arguments.json()) {
    PrintLine(absl::StrCat("Fetched ", whole, " of ", Counted(totals.ranks, "rank"), " (",
                           FormatBytes(totals.bytes_done), ") to ", path));
  }
  if (whole == totals.ranks && errors.empty() && written.ok()) return kSucceeded;
  PrintNotice("to go on from here: " + fleet.command_prefix() + " fetch " +
              ShellQuote(hosts[0].id) + " --output " + ShellQuote(path));
  return whole > 0 ? kPartial : kFailed;
}

}  // namespace npud
