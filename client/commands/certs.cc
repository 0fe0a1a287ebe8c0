#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <sys/utsname.h>

#include <nlohmann/json.hpp>

#include "certs/issue.h"
#include "client/connect/hosts.h"
#include "client/output.h"
#include "proto/status.h"

namespace npud {
namespace {

constexpr int kMaxDays = 36500;

absl::StatusOr<certs::InitOptions> ReadOptions(const Arguments& arguments) {
  certs::InitOptions options{.dir = arguments.Get("--dir", arguments.Get("--certs-dir"))};
  if (options.dir.empty()) return absl::InvalidArgumentError("say where to write, with --dir DIR");

  utsname machine{};
  uname(&machine);
  const auto hosts = ParseHosts(
      arguments.Get("--hosts", std::string("localhost,127.0.0.1,::1,") + machine.nodename), 0);
  if (!hosts.ok()) return absl::InvalidArgumentError("--hosts: " + ErrorText(hosts.status()));
  for (const Endpoint& endpoint : *hosts) options.hosts.push_back(endpoint.host);

  const std::string type = absl::StrReplaceAll(
      absl::AsciiStrToLower(Trim(arguments.Get("--key-type", "p256"))), {{"-", ""}, {"_", ""}});
  if (type == "rsa3072" || type == "rsa") {
    options.key_type = certs::KeyType::kRsa3072;
  } else if (type != "p256" && type != "ec") {
    return absl::InvalidArgumentError("--key-type: '" + type + "' is not one of p256, rsa3072");
  }
  if (!absl::SimpleAtoi(arguments.Get("--days", "825"), &options.days) || options.days < 1 ||
      options.days > kMaxDays) {
    return absl::InvalidArgumentError("--days must be from 1 to " + std::to_string(kMaxDays));
  }
  return options;
}

ExitCode Init(const Arguments& arguments) {
  const auto options = ReadOptions(arguments);
  const absl::Status status = options.ok() ? certs::InitCertificates(*options) : options.status();
  if (!status.ok()) {
    return Fail(arguments, absl::IsInvalidArgument(status) ? kUsage : kFailed, ErrorText(status));
  }
  if (arguments.json()) {
    PrintJson({{"dir", options->dir}, {"hosts", options->hosts}, {"days", options->days}});
    return kSucceeded;
  }
  PrintLine("Wrote certificates for " + FoldHosts(options->hosts) + " to " + options->dir +
            ", valid for " + Counted(options->days, "day") + ".");
  PrintLine("  Each host needs:   ca.crt server.crt server.key");
  PrintLine("  Each caller needs: ca.crt client.crt client.key (they reach every user's jobs)");
  PrintLine("  Keep apart:        ca.key");
  return kSucceeded;
}

}  // namespace

Command CertsInitCommand() {
  return {"certs init",
          "Make a CA, and certificates for daemons and callers",
          {{"--dir", "DIR", "Where to write them"},
           {"--hosts", "HOSTS", "Names and addresses by which daemons are reached (this host's)"},
           {"--key-type", "TYPE", "p256 (the default), or rsa3072, which msMonitor's daemon needs"},
           {"--days", "N", "How long they are valid (825)"}},
          "  npuctl certs init --dir certs --hosts 'node[01-16],10.0.0.5'",
          Init};
}

}  // namespace npud
