#include "client/flags/connection_flags.h"

#include "common/net/tcp.h"

namespace npud {
namespace {

constexpr size_t kLeastDescriptors = 40;

absl::StatusOr<Placement> FindHosts(const Arguments& arguments, int port) {
  Row given;
  for (const char* flag :
       {"--hostname", "--hostfile", "--slurm-job", "--k8s-selector", "--ray-address"}) {
    if (arguments.Has(flag)) given.emplace_back(flag);
  }
  if (given.size() > 1)
    return Invalid(Join(given, " and ") + " each name the hosts; give one of them");
  if (arguments.Has("--slurm-job")) return AskSlurm(arguments.Get("--slurm-job"), port);
  if (arguments.Has("--k8s-selector")) {
    return AskKubernetes(arguments.Get("--k8s-selector"), arguments.Get("--k8s-namespace"), port);
  }
  if (arguments.Has("--ray-address")) return AskRay(arguments.Get("--ray-address"), port);
  const bool from_file = arguments.Has("--hostfile");
  auto hosts = from_file ? ReadHostFile(arguments.Get("--hostfile"), port)
                         : ParseHosts(arguments.Get("--hostname", "localhost"), port);
  if (hosts.ok()) return Placement{*std::move(hosts)};
  return Invalid(ErrorText(hosts.status()), from_file ? "--hostfile" : "--hostname");
}

}  // namespace

std::vector<Flag> ConnectionFlags() {
  const char* group = kCommonGroup;
  return {
      {"--certs-dir", "DIR",
       "Folder with ca.crt, client.crt and client.key, or NO_CERTS for no TLS", group},
      {"--key-password-file", "FILE",
       "File with the password of an encrypted key (default: ask for it)", group},
      {"--hostname", "HOSTS", "Hosts, as a,b or node[01-16] or host:port (default: this host)",
       group},
      {"--hostfile", "FILE", "Hosts from an MPI or DeepSpeed host file", group},
      {"--slurm-job", "ID", "Use the hosts of this Slurm job, and only its processes", group},
      {"--k8s-selector", "LABELS", "Use the nodes of these pods, and only their processes", group},
      {"--k8s-namespace", "NAME", "The namespace of those pods (default: that of kubectl)", group},
      {"--ray-address", "ADDRESS", "Use the nodes of the Ray cluster at this address", group},
      {"--port", "PORT", "TCP port of npud (default: " + std::to_string(net::kDefaultPort) + ")",
       group}};
}

absl::StatusOr<Fleet*> OpenFleet(const Arguments& arguments) {
  const auto names_hosts = [&](const Flag& flag) {
    return arguments.Has(flag.name) && flag.name != "--key-password-file";
  };
  net::RaiseDescriptorLimit();
  // gRPC aborts the process if it cannot open its own.
  if (net::DescriptorLimit() < kLeastDescriptors) {
    return absl::ResourceExhaustedError("npuctl needs " + std::to_string(kLeastDescriptors) +
                                        " open files; raise 'ulimit -n'");
  }
  if (std::ranges::none_of(ConnectionFlags(), names_hosts)) return Fleet::OpenLocal();
  const auto port = ParsePort(arguments.Get("--port", std::to_string(net::kDefaultPort)));
  if (!port.ok()) return Invalid(ErrorText(port.status()), "--port");
  const auto placement = FindHosts(arguments, *port);
  if (!placement.ok()) return placement.status();
  const std::string dir = arguments.Get("--certs-dir", "NO_CERTS");
  if (certs::IsNoCerts(dir)) return Fleet::Open(*placement, *port, std::nullopt);
  certs::KeyPassword password(arguments.Get("--key-password-file"));
  auto tls = certs::TlsContext::Load(dir, certs::TlsContext::Role::kClient, password);
  if (!tls.ok()) return absl::UnavailableError(tls.status().message());
  return Fleet::Open(*placement, *port, *std::move(tls));
}

Command::Function WithFleet(ExitCode (*run)(const Arguments&, Fleet&)) {
  return [run](const Arguments& arguments) {
    const auto fleet = OpenFleet(arguments);
    return fleet.ok() ? CommandResult(run(arguments, **fleet)) : fleet.status();
  };
}

std::string CommandPrefix(const Arguments& arguments) {
  std::string prefix = "npuctl";
  for (const Flag& flag : ConnectionFlags()) {
    if (arguments.Has(flag.name))
      prefix += " " + flag.name + " " + ShellQuote(arguments.Get(flag.name));
  }
  return prefix;
}

}  // namespace npud
