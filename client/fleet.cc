#include "client/fleet.h"

#include <absl/strings/str_join.h>
#include <sys/resource.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <thread>

#include "client/dial.h"
#include "net/tcp.h"
#include "proto/text.h"

namespace npud {
namespace {

void RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

absl::Status ForFlag(const char* flag, const absl::Status& status) {
  return absl::InvalidArgumentError(std::string(flag) + ": " + ErrorText(status));
}

}  // namespace

absl::StatusOr<Fleet*> Fleet::Open(const Arguments& arguments) {
  auto fleet = std::make_unique<Fleet>();
  bool remote = false;
  for (const std::string flag : {"--certs-dir", "--hostname", "--port"}) {
    if (!arguments.Has(flag)) continue;
    remote = true;
    fleet->command_prefix_ += " " + flag + " " + ShellQuote(arguments.Get(flag));
  }
  if (!remote) {
    fleet->members_.emplace_back();
    return fleet.release();
  }

  const auto port = ParsePort(arguments.Get("--port", std::to_string(net::kDefaultPort)));
  if (!port.ok()) return ForFlag("--port", port.status());
  const auto endpoints = ParseHosts(arguments.Get("--hostname", "localhost"), *port);
  if (!endpoints.ok()) return ForFlag("--hostname", endpoints.status());
  for (const Endpoint& endpoint : *endpoints) {
    fleet->members_.push_back(
        {endpoint.port == *port ? endpoint.host : net::JoinHostPort(endpoint.host, endpoint.port),
         endpoint});
  }
  if (const std::string dir = arguments.Get("--certs-dir", "NO_CERTS"); !certs::IsNoCerts(dir)) {
    auto tls = certs::TlsContext::Load(dir, certs::TlsContext::Role::kClient);
    if (!tls.ok()) return tls.status();
    fleet->tls_ = *std::move(tls);
  }
  RaiseDescriptorLimit();
  return fleet.release();
}

absl::StatusOr<DaemonConnection*> Fleet::Daemon(size_t index) {
  Member& member = members_[index];
  if (!member.connection) {
    member.connection =
        member.endpoint ? DialHost(*member.endpoint, tls_ ? &*tls_ : nullptr) : DialLocalDaemon();
  }
  if (!member.connection->ok()) return member.connection->status();
  return (*member.connection)->get();
}

void Fleet::InParallel(const std::function<void(size_t)>& work) const {
  std::vector<std::jthread> threads;
  for (size_t index = 1; index < size(); ++index) threads.emplace_back(work, index);
  work(0);
}

ExitCode FailToOpen(const Arguments& arguments, const absl::Status& status) {
  return Fail(arguments, absl::IsInvalidArgument(status) ? kUsage : kUnreachable,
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
