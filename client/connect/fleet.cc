#include "client/connect/fleet.h"

#include <algorithm>
#include <thread>

#include "common/net/tcp.h"

namespace npud {

Fleet::Fleet(const Placement& placement, int usual_port, std::optional<certs::TlsContext> tls)
    : tls_(std::move(tls)), scope_(placement.scope) {
  for (const Endpoint& endpoint : placement.hosts) {
    const std::string& host = endpoint.node.empty() ? endpoint.host : endpoint.node;
    Member& member = members_.emplace_back();
    member.name = endpoint.port == usual_port ? host : net::JoinHostPort(host, endpoint.port);
    member.endpoint = endpoint;
  }
}

absl::StatusOr<DaemonConnection*> Fleet::Daemon(size_t index) {
  Member& member = members_[index];
  const std::lock_guard lock(member.dialling);
  if (!member.connection) {
    member.connection =
        member.endpoint ? DialHost(*member.endpoint, tls_ ? &*tls_ : nullptr) : DialLocalDaemon();
  }
  if (!member.connection->ok()) return member.connection->status();
  return (*member.connection)->get();
}

std::vector<v1::Process> Fleet::Processes(
    const std::vector<HostReply<v1::HostStatus>>& statuses) const {
  const auto& pods = scope_.pod_uids();
  std::vector<v1::Process> processes;
  for (const auto& [host, status] : statuses) {
    if (!status.ok()) continue;
    for (const v1::Process& each : status->processes()) {
      if (scope_.has_job_id() && each.scheduler_job() != std::to_string(scope_.job_id())) continue;
      if (!pods.empty() && each.has_pod_uid() && std::ranges::count(pods, each.pod_uid()) == 0)
        continue;
      processes.push_back(each);
      if (!host.empty()) processes.back().set_host(host);
    }
  }
  return processes;
}

void Fleet::InParallel(const std::function<void(size_t)>& work) const {
  std::vector<std::jthread> threads;
  size_t index = 1;
  try {
    for (; index < size(); ++index) threads.emplace_back(work, index);
  } catch (const std::system_error&) {
    for (; index < size(); ++index) work(index);
  }
  work(0);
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
