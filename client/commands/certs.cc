#include <absl/time/time.h>
#include <sys/utsname.h>

#include <nlohmann/json.hpp>

#include "certs/authority.h"
#include "certs/inspect.h"
#include "client/commands/commands.h"
#include "client/connect/hosts.h"
#include "client/shell/output.h"
#include "common/api/status.h"

namespace npud {
namespace {

constexpr int kMaxDays = 36500;
constexpr char kLeafDays[] = "825";
constexpr char kCaDays[] = "3650";

ExitCode FailWith(const Arguments& arguments, const absl::Status& status) {
  return Fail(arguments, absl::IsInvalidArgument(status) ? kUsage : kFailed, ErrorText(status));
}

std::string CertsFolder(const Arguments& arguments) {
  return arguments.Get("--dir", arguments.Get("--certs-dir"));
}

std::string DayOf(int64_t unix_s) {
  return absl::FormatTime("%Y-%m-%d", absl::FromUnixSeconds(unix_s), absl::UTCTimeZone());
}

absl::StatusOr<int> ReadDays(const Arguments& arguments, const std::string& flag,
                             const std::string& fallback) {
  const auto days = ParseInteger(arguments.Get(flag, fallback));
  if (days.ok() && *days >= 1 && *days <= kMaxDays) return static_cast<int>(*days);
  return Invalid(flag + " must be from 1 to " + std::to_string(kMaxDays));
}

absl::StatusOr<certs::Order> ReadOrder(const Arguments& arguments, const std::string& usual_hosts) {
  certs::Order order{.user = Trim(arguments.Get("--user"))};
  if (!arguments.Has("--user")) {
    const auto hosts = ParseHosts(arguments.Get("--hosts", usual_hosts), 0);
    if (!hosts.ok()) return Invalid(ErrorText(hosts.status()), "--hosts");
    for (const Endpoint& endpoint : *hosts) order.hosts.push_back(endpoint.host);
  }
  if (const std::string type = FoldWord(arguments.Get("--key-type"));
      type == "rsa3072" || type == "rsa") {
    order.key_type = certs::KeyType::kRsa3072;
  } else if (type == "p256" || type == "ec") {
    order.key_type = certs::KeyType::kP256;
  } else if (arguments.Has("--key-type")) {
    return Invalid(IsNot(type, "one of p256, rsa3072").text, "--key-type");
  }
  const auto days = ReadDays(arguments, "--days", kLeafDays);
  if (!days.ok()) return days.status();
  order.days = *days;
  return order;
}

absl::StatusOr<certs::Authority> OpenAuthority(const Arguments& arguments) {
  if (CertsFolder(arguments).empty()) return Invalid("name the CA's folder, with --dir DIR");
  certs::KeyPassword password(arguments.Get("--key-password-file"));
  return certs::Authority::Open(CertsFolder(arguments), password);
}

ExitCode RunInit(const Arguments& arguments) {
  const std::string dir = CertsFolder(arguments);
  if (dir.empty()) return Fail(arguments, kUsage, "say where to write, with --dir DIR");
  utsname machine{};
  uname(&machine);
  auto order = ReadOrder(
      arguments,
      arguments.Get("--hostname", std::string("localhost,127.0.0.1,::1,") + machine.nodename));
  if (!order.ok()) return FailWith(arguments, order.status());
  const auto ca_days = ReadDays(arguments, "--ca-days", arguments.Get("--days", kCaDays));
  if (!ca_days.ok()) return FailWith(arguments, ca_days.status());
  order->days = std::min(order->days, *ca_days);
  if (const auto status = certs::Authority::Init(dir, *order, *ca_days); !status.ok()) {
    return FailWith(arguments, status);
  }
  if (arguments.json()) {
    PrintJson({{"dir", dir}, {"hosts", order->hosts}, {"days", order->days}});
    return kSucceeded;
  }
  PrintLine("Wrote certificates for " + FoldHosts(order->hosts) + " to " + dir + ", valid for " +
            Counted(order->days, "day") + ".");
  PrintLine("  Each host needs:   ca.crt server.crt server.key");
  PrintLine("  Each caller needs: ca.crt client.crt client.key (they reach every user's jobs)");
  PrintLine("  Keep apart:        ca.key");
  return kSucceeded;
}

ExitCode RunIssue(const Arguments& arguments) {
  if (arguments.Has("--hosts") == arguments.Has("--user")) {
    return Fail(arguments, kUsage, "give either --hosts, for daemons, or --user, for a caller");
  }
  const std::string out = arguments.Get("--output");
  if (out.empty()) return Fail(arguments, kUsage, "say where to write, with --output DIR");
  const auto order = ReadOrder(arguments, "");
  if (!order.ok()) return FailWith(arguments, order.status());
  const auto authority = OpenAuthority(arguments);
  const auto made = authority.ok() ? authority->Issue(*order, out) : authority.status();
  if (!made.ok()) return FailWith(arguments, made.status());
  const int64_t expiry = certs::UnixSeconds(X509_get0_notAfter(made->get()));
  if (arguments.json()) {
    PrintJson({{"dir", out},
               {"subject", certs::SubjectOf(made->get())},
               {"serial", certs::SerialOf(made->get())},
               {"hosts", order->hosts},
               {"expires_unix_s", expiry}});
    return kSucceeded;
  }
  PrintLine("Wrote certificates for " +
            (order->hosts.empty() ? order->user : FoldHosts(order->hosts)) + " to " + out +
            ", valid until " + DayOf(expiry) + ".");
  PrintLine(order->hosts.empty() ? "They reach every user's jobs. Give that folder to --certs-dir."
                                 : "Copy that folder to the daemon's --certs-dir.");
  return kSucceeded;
}

ExitCode RunRevoke(const Arguments& arguments) {
  const std::string path = arguments.Get("certificate");
  if (path.empty()) return Fail(arguments, kUsage, "name the certificate's file");
  const auto authority = OpenAuthority(arguments);
  const auto chain = authority.ok() ? certs::ReadCertificates(path) : authority.status();
  const auto is_new = chain.ok() ? authority->Revoke(chain->front().get(), path) : chain.status();
  if (!is_new.ok()) return FailWith(arguments, is_new.status());
  const std::string subject = certs::SubjectOf(chain->front().get());
  const std::string list = CertsFolder(arguments) + "/ca.crl";
  if (arguments.json()) {
    PrintJson({{"subject", subject},
               {"serial", certs::SerialOf(chain->front().get())},
               {"already_revoked", !*is_new},
               {"crl", list}});
    return kSucceeded;
  }
  PrintLine(*is_new ? "Revoked " + subject + "." : subject + " was already revoked.");
  PrintLine("It works until each host has " + list + " and npud is reloaded there (SIGHUP).");
  return kSucceeded;
}

ExitCode RunInspect(const Arguments& arguments) {
  const std::string path = arguments.Get("path", CertsFolder(arguments));
  if (path.empty()) return Fail(arguments, kUsage, "name a certificate's file, or a folder");
  std::vector<Row> rows = {{"FILE", "ROLE", "SUBJECT", "HOSTS", "KEY", "EXPIRES", "STATE"}};
  Json list = Json::array();
  Row problems;
  for (const certs::Description& each : certs::Inspect(path, CertsFolder(arguments))) {
    const bool was_read = each.state != "unreadable";
    rows.push_back({each.path, each.role, each.subject, Clipped(FoldHosts(each.hosts)), each.key,
                    was_read ? DayOf(each.expires_unix_s) : "", each.state});
    list.push_back({{"path", each.path},
                    {"role", each.role},
                    {"subject", each.subject},
                    {"issuer", each.issuer},
                    {"serial", each.serial},
                    {"hosts", each.hosts},
                    {"key", each.key},
                    {"expires_unix_s", OrNull(was_read, each.expires_unix_s)},
                    {"state", each.state},
                    {"problem", TextOrNull(each.problem)}});
    if (each.state == "unchecked" && each.path == path && list.size() == 1) {
      PrintNotice(path + " has no usable ca.crt beside it to be checked against; give --dir DIR");
    }
    const bool matters = each.in_use || each.path == path;
    if (matters && !each.problem.empty()) problems.push_back(each.problem);
  }
  arguments.json() ? PrintJson({{"certificates", list}}) : PrintTable(rows);
  for (const std::string& problem : problems) PrintNotice(problem);
  return problems.empty() ? kSucceeded : kFailed;
}

}  // namespace

std::vector<Command> CertsCommands() {
  const Flag ca_folder = {"--dir", "DIR", "The folder with ca.crt and ca.key"};
  const Flag password = {"--key-password-file", "FILE", "The password of an encrypted ca.key"};
  return {
      {"certs", "Issue, revoke and inspect certificates"},
      {"certs init",
       "Make a CA, and certificates for daemons and callers",
       {{"--dir", "DIR", "Where to write them"},
        {"--hosts", "HOSTS", "Names and addresses by which daemons are reached (this host's)"},
        {"--key-type", "TYPE", "p256 (the default), or rsa3072, which msMonitor's daemon needs"},
        {"--days", "N", std::string("How long they are valid (") + kLeafDays + ")"},
        {"--ca-days", "N",
         std::string("How long the CA is (--days if given, else ") + kCaDays + ")"}},
       "  npuctl certs init --dir certs --hosts 'node[01-16],10.0.0.5'",
       RunInit},
      {.name = "certs issue",
       .summary = "Make certificates for further hosts, or for a user",
       .flags = {ca_folder,
                 {"--hosts", "HOSTS", "For daemons that are reached by these names and addresses"},
                 {"--user", "NAME", "For a caller, whom daemons log by this name"},
                 {"--output", "DIR", "Where to write all that they need"},
                 {"--key-type", "TYPE", "p256 or rsa3072 (like the CA's)"},
                 {"--days", "N", std::string("How long they are valid (") + kLeafDays + ")"},
                 password},
       .examples = "  npuctl certs issue --dir certs --hosts node17,10.0.0.17 --output node17\n"
                   "  npuctl certs issue --dir certs --user oncall --output oncall",
       .run = RunIssue,
       .is_local = true},
      {.name = "certs revoke",
       .summary = "Add a certificate to ca.crl",
       .flags = {{"certificate", "CERT", "Its file, or the copy in DIR/issued"},
                 ca_folder,
                 password},
       .examples = "  npuctl certs revoke --dir certs oncall/client.crt",
       .run = RunRevoke,
       .is_local = true},
      {.name = "certs inspect",
       .summary = "Show what certificates are for, and whether they are valid",
       .flags = {{"path", "PATH", "A certificate, or a folder"},
                 {"--dir", "DIR", "The CA to check against (the one beside them)"}},
       .examples = "  npuctl certs inspect certs",
       .run = RunInspect,
       .is_local = true}};
}

}  // namespace npud
