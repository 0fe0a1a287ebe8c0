#include "client/connect/fleet.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <thread>

#include "client/connect/dial.h"
#include "client/connect/schedulers.h"
#include "common/api/status.h"
#include "common/net/tcp.h"

namespace npud {
namespace {

absl::Status ForFlag(const char* flag, const absl::Status& status) {
  return absl::InvalidArgumentError(std::string(flag) + ": " + ErrorText(status));
}

absl::StatusOr<Placement> FindHosts(const Arguments& arguments, int port) {
  std::vector<std::string> given;
  for (const char* flag : {"--hostname", "--hostfile", "--slurm-job", "--k8s-selector"}) {
    if (arguments.Has(flag)) given.emplace_back(flag);
  }
  if (given.size() > 1)
    return Invalid(Join(given, " and ") + " each name the hosts; give one of them");
  if (arguments.Has("--slurm-job")) return AskSlurm(arguments.Get("--slurm-job"), port);
  if (arguments.Has("--k8s-selector")) {
    return AskKubernetes(arguments.Get("--k8s-selector"), arguments.Get("--k8s-namespace"), port);
  }
  const bool from_file = arguments.Has("--hostfile");
  auto endpoints = from_file ? ReadHostFile(arguments.Get("--hostfile"), port)
                             : ParseHosts(arguments.Get("--hostname", "localhost"), port);
  if (!endpoints.ok()) return ForFlag(from_file ? "--hostfile" : "--hostname", endpoints.status());
  return Placement{*std::move(endpoints)};
}

}  // namespace

std::vector<Flag> ConnectionFlags() {
  const char* group = kCommonGroup;
  return {
      {"--certs-dir", "DIR", "Folder with ca.crt, client.crt and client.key; or NO_CERTS", group},
      {"--key-password-file", "FILE", "The password of an encrypted key (else it is asked for)",
       group},
      {"--hostname", "HOSTS", "a,b or node[01-16] or host:port (default: this host)", group},
      {"--hostfile", "FILE", "Hosts from an MPI or DeepSpeed host file", group},
      {"--slurm-job", "ID", "The hosts of this Slurm job, and its processes alone", group},
      {"--k8s-selector", "LABELS", "The nodes of these pods, and their processes alone", group},
      {"--k8s-namespace", "NAME", "Where those pods are (kubectl's own default)", group},
      {"--port", "PORT", "TCP port (1778)", group}};
}

absl::StatusOr<Fleet*> Fleet::Open(const Arguments& arguments) {
  auto fleet = std::make_unique<Fleet>();
  bool remote = false;
  for (const Flag& flag : ConnectionFlags()) {
    if (!arguments.Has(flag.name)) continue;
    remote |= flag.name != "--key-password-file";
    fleet->command_prefix_ += " " + flag.name + " " + ShellQuote(arguments.Get(flag.name));
  }
  if (!remote) {
    fleet->members_.emplace_back();
    return fleet.release();
  }

  const auto port = ParsePort(arguments.Get("--port", std::to_string(net::kDefaultPort)));
  if (!port.ok()) return ForFlag("--port", port.status());
  const auto placement = FindHosts(arguments, *port);
  if (!placement.ok()) return placement.status();
  fleet->scope_ = placement->scope;
  for (const Endpoint& endpoint : placement->hosts) {
    const std::string& host = endpoint.node.empty() ? endpoint.host : endpoint.node;
    Member& member = fleet->members_.emplace_back();
    member.name = endpoint.port == *port ? host : net::JoinHostPort(host, endpoint.port);
    member.endpoint = endpoint;
  }
  if (const std::string dir = arguments.Get("--certs-dir", "NO_CERTS"); !certs::IsNoCerts(dir)) {
    certs::KeyPassword password(arguments.Get("--key-password-file"));
    auto tls = certs::TlsContext::Load(dir, certs::TlsContext::Role::kClient, password);
    if (!tls.ok()) return tls.status();
    fleet->tls_ = *std::move(tls);
  }
  net::RaiseDescriptorLimit();
  return fleet.release();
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

bool Fleet::Includes(const v1::Process& process) const {
  const auto& pods = scope_.pod_uids();
  return (!scope_.has_job_id() || process.scheduler_job() == std::to_string(scope_.job_id())) &&
         (pods.empty() || !process.has_pod_uid() ||
          std::count(pods.begin(), pods.end(), process.pod_uid()) > 0);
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

ExitCode FailToOpen(const Arguments& arguments, const absl::Status& status) {
  return Fail(arguments,
              absl::IsInvalidArgument(status) ? kUsage
              : absl::IsNotFound(status)      ? kFailed
                                              : kUnreachable,
              ErrorText(status));
}

std::vector<std::string> DescribeErrors(const std::vector<HostError>& errors) {
  std::map<std::string, std::vector<std::string>> hosts_of_error;
  for (const auto& [host, status] : errors) hosts_of_error[ErrorText(status)].push_back(host);
  std::vector<std::string> lines;
  for (const auto& [text, hosts] : hosts_of_error) {
    lines.push_back(hosts.front().empty() ? text : FoldHosts(hosts) + ": " + text);
  }
  return lines;
}

ExitCode ReportErrors(const std::vector<HostError>& errors, size_t host_count, Json* json) {
  const std::vector<std::string> lines = DescribeErrors(errors);
  for (const std::string& line : lines) PrintNotice(line);
  if (json != nullptr) {
    (*json)["error"] = lines.empty() ? Json() : Json(absl::StrJoin(lines, "; "));
    Json& list = (*json)["host_errors"] = Json::array();
    for (const auto& [host, status] : errors) {
      list.push_back({{"host", host.empty() ? "localhost" : host}, {"error", ErrorText(status)}});
    }
  }
  if (errors.empty()) return kSucceeded;
  if (errors.size() < host_count) return kPartial;
  const bool none_reached = std::all_of(errors.begin(), errors.end(), [](const HostError& error) {
    return absl::IsUnavailable(error.status);
  });
  return none_reached ? kUnreachable : kFailed;
}

}  // namespace npud
