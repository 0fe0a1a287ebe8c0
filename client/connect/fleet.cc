#include "client/connect/fleet.h"

#include <algorithm>

#include "common/net/tcp.h"

namespace npud {
namespace {

// Hosts that do not answer cost one timeout for each so many.
constexpr size_t kMaxCallsInFlight = 512;
// An open connection takes about 55 KB. So many leave room in 500 MB for the replies of 10,000
// hosts.
constexpr size_t kMaxOpenConnections = 5400;
// Its TCP socket, and the pair of sockets that joins it to gRPC.
constexpr size_t kDescriptorsPerConnection = 3;
constexpr size_t kOtherDescriptors = 128;

}  // namespace

absl::StatusOr<Fleet*> Fleet::OpenLocal() {
  if (absl::Status status = StartRpcThreads(1); !status.ok()) return status;
  return new Fleet();
}

absl::StatusOr<Fleet*> Fleet::Open(const Placement& placement, int usual_port,
                                   std::optional<certs::TlsContext> tls) {
  if (absl::Status status = StartRpcThreads(placement.hosts.size()); !status.ok()) return status;
  return new Fleet(placement, usual_port, std::move(tls));
}

Fleet::Fleet(const Placement& placement, int usual_port, std::optional<certs::TlsContext> tls)
    : tls_(std::move(tls)), scope_(placement.scope) {
  for (const Endpoint& endpoint : placement.hosts) {
    const std::string& host = endpoint.node.empty() ? endpoint.host : endpoint.node;
    Member& member = members_.emplace_back();
    member.name = endpoint.port == usual_port ? host : net::JoinHostPort(host, endpoint.port);
    member.endpoint = endpoint;
  }
  const size_t limit = net::DescriptorLimit();
  const size_t room =
      std::min((limit - std::min(limit / 2, kOtherDescriptors)) / kDescriptorsPerConnection,
               kMaxOpenConnections);
  width_ = std::clamp<size_t>(size() <= room ? size() : room / 4, 1, kMaxCallsInFlight);
  // A connection closes a moment after its call has ended, when the next is already open.
  most_kept_ = size() <= room ? size() : room - std::min(room, 2 * width_);
  kept_ = std::min(most_kept_, kMaxCallsInFlight);
}

asio::awaitable<Connection> Fleet::Connect(size_t index) {
  Member& member = members_[index];
  if (member.connection) co_return *member.connection;
  Connection connection;
  if (member.endpoint) {
    const certs::TlsContext* tls = tls_ ? &*tls_ : nullptr;
    connection = co_await DialHost(*member.endpoint, tls);
  } else {
    connection = DialLocalDaemon();
  }
  if (!connection.ok() || IsKept(index) || (*connection)->IsDynolog())
    member.connection = connection;
  co_return connection;
}

void Fleet::KeepConnections(bool keeps) {
  if (most_kept_ <= kMaxCallsInFlight) return;
  net::RunAndWait([&]() -> net::Task {
    kept_ = keeps ? most_kept_ : kMaxCallsInFlight;
    for (size_t index = kept_; index < most_kept_; ++index) {
      const std::optional<Connection>& connection = members_[index].connection;
      if (connection && connection->ok() && !(**connection)->IsDynolog()) Disconnect(index);
    }
    co_return;
  });
}

void Fleet::ForEach(const std::function<net::Task(size_t)>& work) const {
  net::RunAndWait([&] { return net::ForEach(size(), width_, work); });
}

std::vector<v1::Process> Fleet::Processes(std::vector<HostReply<v1::HostStatus>> statuses) const {
  const auto& pods = scope_.pod_uids();
  std::vector<v1::Process> processes;
  for (auto& [host, status] : statuses) {
    if (!status.ok()) continue;
    for (v1::Process& each : *status->mutable_processes()) {
      if (scope_.has_job_id() && each.scheduler_job() != std::to_string(scope_.job_id())) continue;
      if (!pods.empty() && each.has_pod_uid() && std::ranges::count(pods, each.pod_uid()) == 0)
        continue;
      processes.push_back(std::move(each));
      if (!host.empty()) processes.back().set_host(host);
    }
  }
  return processes;
}

void IgnoreNotFound(std::vector<HostError>& errors) {
  std::erase_if(errors, [](const HostError& error) { return absl::IsNotFound(error.status); });
}

size_t CountUnreachable(const std::vector<HostError>& errors) {
  return std::ranges::count_if(errors, absl::IsUnavailable, &HostError::status);
}

Row DescribeErrors(const std::vector<HostError>& errors) {
  std::map<std::string, Row> hosts_of_error;
  for (const auto& [host, status] : errors) hosts_of_error[ErrorText(status)].push_back(host);
  Row lines;
  for (const auto& [text, hosts] : hosts_of_error) {
    lines.push_back(hosts.front().empty() ? text : FoldHosts(hosts) + ": " + text);
  }
  return lines;
}

Json ErrorsAsJson(const std::vector<HostError>& errors) {
  Json list = Json::array();
  for (const auto& [host, status] : errors) {
    list.push_back({{"host", host.empty() ? "localhost" : host}, {"error", ErrorText(status)}});
  }
  return {{"error", OrNull(!errors.empty(), Join(DescribeErrors(errors), "; "))},
          {"host_errors", list}};
}

}  // namespace npud
