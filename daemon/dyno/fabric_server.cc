#include "daemon/dyno/fabric_server.h"

#include <pwd.h>
#include <spdlog/spdlog.h>

#include "daemon/system/admission.h"
#include "daemon/system/counters.h"

namespace npud {
namespace {

namespace fabric = dyno::fabric;

// Then the loop's other work has a turn.
constexpr int kDatagramsPerTurn = 64;
// Any job can send records, so what they add to the metrics is bounded.
constexpr size_t kMaxRecordSeries = 512;

void CountRecord(const fabric::Record& record) {
  auto& records = GlobalCounters().records;
  std::pair series(record.kind, std::to_string(record.device));
  if (record.kind.empty() || (records.size() >= kMaxRecordSeries && !records.contains(series))) {
    series = {"other", ""};
  }
  ++records[series].count;
  records[series].duration += record.duration.value_or(0);
}

}  // namespace

absl::Status FabricServer::LogRecordsTo(const std::string& folder) {
  metric_log_.emplace(folder, services_.workers);
  return MetricLog::Prepare(folder);
}

absl::Status FabricServer::Listen() {
  std::vector<std::tuple<std::string, mode_t, LinkKind>> wanted = {
      {"@dynolog", 0, LinkKind::kKineto}};
  if (const char* dir = std::getenv("KINETO_IPC_SOCKET_DIR"); dir != nullptr && dir[0] != '\0') {
    wanted.emplace_back(std::string(dir) + "/dynolog", 0666, LinkKind::kKineto);
  }
  if (const passwd* user = getpwuid(geteuid())) {
    for (const char* name : {"/dynolog.sock", "/dynolog_data.sock"}) {
      wanted.emplace_back(std::string(user->pw_dir) + name, 0600, LinkKind::kPlugin);
    }
  }
  for (const auto& [name, mode, kind] : wanted) {
    auto bound = FabricSocket::Bind(name, mode);
    if (absl::IsAlreadyExists(bound.status())) return bound.status();
    if (!bound.ok()) {
      spdlog::warn("{}; jobs that use that address will not be served", ErrorText(bound.status()));
      continue;
    }
    FabricSocket* socket = bound->get();
    addresses_.push_back({*std::move(bound), services_.loop.WatchReadable(
                                                 socket->fd(), [this, socket, link_kind = kind] {
                                                   Drain(*socket, link_kind);
                                                 })});
    spdlog::info("serving jobs without npushim on {}", name);
  }
  return absl::OkStatus();
}

void FabricServer::Drain(FabricSocket& socket, LinkKind kind) {
  for (int count = 0; count < kDatagramsPerTurn; ++count) {
    const auto received = socket.Receive();
    if (!received) return;
    if (received->datagram) Handle(socket, kind, *received);
  }
}

void FabricServer::Handle(FabricSocket& socket, LinkKind kind,
                          const FabricSocket::Received& received) {
  const fabric::Datagram& datagram = *received.datagram;
  if (const auto* poll = std::get_if<fabric::Poll>(&datagram)) {
    const auto reply = [&](const std::string& config) {
      return socket.Reply(received, fabric::PollReply(config));
    };
    ShimlessJob* job = JobFor(received.sender, kind, poll->pid, poll->job_id);
    if (job != nullptr) return job->OnPoll(poll->takes_trace, reply);
    reply("");
  } else if (const auto* context = std::get_if<fabric::Context>(&datagram)) {
    JobFor(received.sender, kind, context->pid, context->job_id);
    // The plugin does not read this reply, and would then run one reply behind for good.
    if (kind == LinkKind::kKineto) socket.Reply(received, fabric::ContextReply(1));
  } else if (ShimlessJob* plugin = PluginOf(received.sender)) {
    if (const auto* status = std::get_if<fabric::Status>(&datagram)) {
      return plugin->OnStatus(received.sender.pid, *status);
    }
    plugin->OnRecord();
    const auto& record = std::get<fabric::Record>(datagram);
    CountRecord(record);
    if (metric_log_) metric_log_->Add(record);
    if (log_records_) spdlog::info("pid {}: {}", received.sender.pid, Printable(record.json));
  }
}

ShimlessJob* FabricServer::JobFor(const ucred& sender, LinkKind kind, int64_t claimed_pid,
                                  int64_t job_id) {
  const Key key{kind, sender.uid, sender.pid, sender.pid == 0 ? claimed_pid : 0};
  if (const auto known = jobs_.find(key); known != jobs_.end()) return known->second.get();
  const Quota::Ticket ticket = AdmitProcess(services_.core, sender.uid);
  if (!ticket) return nullptr;
  const auto& job = jobs_[key] = std::make_shared<ShimlessJob>(
      services_, sender, claimed_pid, kind, [this, key, ticket] { jobs_.erase(key); });
  job->Join(job_id);
  return job.get();
}

// The poller is forked from one rank, and the other ranks are that one's siblings.
ShimlessJob* FabricServer::PluginOf(const ucred& sender) {
  const auto parent_of = [&](int64_t pid) {
    return services_.host.FindProcess(pid).value_or(Host::ProcessEntry{-1}).parent;
  };
  std::vector<ShimlessJob*> plugins;
  for (auto entry = jobs_.lower_bound({LinkKind::kPlugin, sender.uid, 0, INT64_MIN});
       entry != jobs_.end(); ++entry) {
    const ProcessIdentity& plugin = entry->second->identity();
    if (plugin.kind != LinkKind::kPlugin || plugin.uid != sender.uid) break;
    if (plugin.pid == sender.pid) return entry->second.get();
    plugins.push_back(entry->second.get());
  }
  if (plugins.size() == 1) return plugins.front();
  ShimlessJob* sibling = nullptr;
  for (ShimlessJob* plugin : plugins) {
    if (plugin->identity().parent == sender.pid) return plugin;
    if (parent_of(plugin->identity().parent) == parent_of(sender.pid)) sibling = plugin;
  }
  return sibling;
}

}  // namespace npud
