#include <absl/strings/str_cat.h>
#include <absl/time/time.h>

#include "certs/authority.h"
#include "certs/inspect.h"
#include "client/base/program.h"
#include "client/commands/commands.h"

namespace npud {
namespace {

constexpr int kMaxDays = 36500;
constexpr int kLeafDays = 825;
constexpr int kCaDays = 3650;

std::string CertsFolder(const Arguments& arguments) {
  return arguments.Get("--dir", arguments.Get("--certs-dir"));
}

std::string DayOf(int64_t unix_s) {
  return absl::FormatTime("%Y-%m-%d", absl::FromUnixSeconds(unix_s), absl::UTCTimeZone());
}

absl::StatusOr<certs::Request> ReadOrder(const Arguments& arguments,
                                         const std::string& usual_hosts) {
  certs::Request order{.user = Trim(arguments.Get("--user"))};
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
  const auto days = arguments.Count("--days", kLeafDays, kMaxDays);
  if (!days.ok()) return days.status();
  order.days = *days;
  return order;
}

absl::StatusOr<certs::Authority> OpenAuthority(const Arguments& arguments) {
  if (CertsFolder(arguments).empty()) return Invalid("specify the folder of the CA with --dir DIR");
  certs::KeyPassword password(arguments.Get("--key-password-file"));
  return certs::Authority::Open(CertsFolder(arguments), password);
}

CommandResult RunInit(const Arguments& arguments) {
  const std::string dir = CertsFolder(arguments);
  if (dir.empty()) return Invalid("specify the output folder with --dir DIR");
  auto order = ReadOrder(
      arguments,
      arguments.Get("--hostname", std::string("localhost,127.0.0.1,::1,") + Uname().nodename));
  if (!order.ok()) return order.status();
  const auto ca_days =
      arguments.Count("--ca-days", arguments.Has("--days") ? order->days : kCaDays, kMaxDays);
  if (!ca_days.ok()) return ca_days.status();
  order->days = std::min(order->days, *ca_days);
  if (const auto status = certs::Authority::Init(dir, *order, *ca_days); !status.ok())
    return status;
  const Json json = {{"dir", dir}, {"hosts", order->hosts}, {"days", order->days}};
  PrintResult(arguments, json,
              {"Wrote certificates for " + FoldHosts(order->hosts) + " to " + dir + ", valid for " +
                   Counted(order->days, "day") + ".",
               "  Each host needs:   ca.crt server.crt server.key",
               "  Each client needs: ca.crt client.crt client.key (these give access to the jobs "
               "of all users)",
               "  Store separately:  ca.key"});
  return kSucceeded;
}

CommandResult RunIssue(const Arguments& arguments) {
  if (arguments.Has("--hosts") == arguments.Has("--user")) {
    return Invalid(
        "give either --hosts (for a daemon certificate) or --user (for a client certificate)");
  }
  const std::string out = arguments.Get("--output");
  if (out.empty()) return Invalid("specify the output folder with --output DIR");
  const auto order = ReadOrder(arguments, "");
  if (!order.ok()) return order.status();
  const auto authority = OpenAuthority(arguments);
  const auto made = authority.ok() ? authority->Issue(*order, out) : authority.status();
  if (!made.ok()) return made.status();
  const int64_t expiry = certs::UnixSeconds(X509_get0_notAfter(made->get()));
  const Json json = {{"dir", out},
                     {"subject", certs::SubjectOf(made->get())},
                     {"serial", certs::SerialOf(made->get())},
                     {"hosts", order->hosts},
                     {"expires_unix_s", expiry}};
  PrintResult(
      arguments, json,
      {"Wrote certificates for " + (order->hosts.empty() ? order->user : FoldHosts(order->hosts)) +
           " to " + out + ", valid until " + DayOf(expiry) + ".",
       order->hosts.empty()
           ? "They give access to the jobs of all users. Pass that folder to --certs-dir."
           : "Copy that folder to the daemon's --certs-dir."});
  return kSucceeded;
}

CommandResult RunRevoke(const Arguments& arguments) {
  const std::string path = arguments.Get("certificate");
  if (path.empty()) return Invalid("specify the certificate file");
  const auto authority = OpenAuthority(arguments);
  const auto chain = authority.ok() ? certs::ReadCertificates(path) : authority.status();
  const auto is_new = chain.ok() ? authority->Revoke(chain->front().get(), path) : chain.status();
  if (!is_new.ok()) return is_new.status();
  const std::string subject = certs::SubjectOf(chain->front().get());
  const std::string list = CertsFolder(arguments) + "/ca.crl";
  const Json json = {{"subject", subject},
                     {"serial", certs::SerialOf(chain->front().get())},
                     {"already_revoked", !*is_new},
                     {"crl", list}};
  PrintResult(arguments, json,
              {*is_new ? "Revoked " + subject + "." : subject + " was already revoked.",
               "The certificate still works on each host until that host has " + list +
                   " and npud is reloaded there (SIGHUP)."});
  return kSucceeded;
}

CommandResult RunInspect(const Arguments& arguments) {
  const std::string path = arguments.Get("path", CertsFolder(arguments));
  if (path.empty()) return Invalid("specify a certificate file or a folder");
  std::vector<Row> rows = {{"FILE", "ROLE", "SUBJECT", "HOSTS", "KEY", "EXPIRES", "STATE"}};
  Json list = Json::array();
  Row problems;
  for (const certs::Description& each : certs::Inspect(path, CertsFolder(arguments))) {
    const bool was_read = each.state != "unreadable";
    rows.push_back({each.path, each.role, each.subject, TruncateList(FoldHosts(each.hosts)),
                    each.key, was_read ? DayOf(each.expires_unix_s) : "", each.state});
    list.push_back({{"path", each.path},
                    {"role", each.role},
                    {"subject", each.subject},
                    {"issuer", each.issuer},
                    {"serial", each.serial},
                    {"hosts", each.hosts},
                    {"key", each.key},
                    {"expires_unix_s", OrNull(was_read, each.expires_unix_s)},
                    {"state", each.state},
                    {"problem", each.status.ok() ? Json() : Json(ErrorText(each.status))}});
    if (each.state == "unchecked" && each.path == path && list.size() == 1) {
      PrintNotice(path +
                  " cannot be checked, because its folder has no usable ca.crt; specify the folder "
                  "of the CA with --dir DIR");
    }
    const bool matters = each.in_use || each.path == path;
    if (matters && !each.status.ok()) problems.push_back(ErrorText(each.status));
  }
  PrintResult(arguments, {{"certificates", list}}, FormatTable(rows));
  for (const std::string& problem : problems) PrintNotice(problem);
  return problems.empty() ? kSucceeded : kFailed;
}

}  // namespace

std::vector<Command> CertsCommands() {
  const Flag ca_folder = {"--dir", "DIR", "Folder that contains ca.crt and ca.key"};
  const Flag days = {
      "--days", "N",
      absl::StrCat("Number of days that the certificates are valid (default: ", kLeafDays, ")")};
  const Flag password = {"--key-password-file", "FILE",
                         "File that contains the password of an encrypted ca.key"};
  return {
      {"certs", "Issue, revoke and inspect certificates"},
      {"certs init",
       "Create a certificate authority (CA), and certificates for daemons and clients",
       {{"--dir", "DIR", "Folder for the new certificates and keys"},
        {"--hosts", "HOSTS",
         "Host names and addresses that clients use to reach the daemons (default: those of this "
         "host)"},
        {"--key-type", "TYPE",
         "Key type: p256 or rsa3072; msMonitor's daemon requires rsa3072 (default: p256)"},
        days,
        {"--ca-days", "N",
         absl::StrCat("Number of days that the CA is valid (default: --days if given, otherwise ",
                      kCaDays, ")")}},
       "  npuctl certs init --dir certs --hosts 'node[01-16],10.0.0.5'",
       RunInit},
      {.name = "certs issue",
       .summary = "Create certificates for more hosts, or for a user",
       .flags = {ca_folder,
                 {"--hosts", "HOSTS",
                  "Create a daemon certificate for these host names and addresses"},
                 {"--user", "NAME",
                  "Create a client certificate; daemons log the client under this name"},
                 {"--output", "DIR", "Folder for all the files that the daemon or client needs"},
                 {"--key-type", "TYPE",
                  "Key type: p256 or rsa3072 (default: the key type of the CA)"},
                 days,
                 password},
       .examples = "  npuctl certs issue --dir certs --hosts node17,10.0.0.17 --output node17\n"
                   "  npuctl certs issue --dir certs --user oncall --output oncall",
       .run = RunIssue,
       .is_local = true},
      {.name = "certs revoke",
       .summary = "Revoke a certificate by adding it to ca.crl",
       .flags = {{"certificate", "CERT", "The certificate file, or its copy in DIR/issued"},
                 ca_folder,
                 password},
       .examples = "  npuctl certs revoke --dir certs oncall/client.crt",
       .run = RunRevoke,
       .is_local = true},
      {.name = "certs inspect",
       .summary = "Show the purpose of each certificate, and whether it is valid",
       .flags = {{.name = "path",
                  .value_name = "PATH",
                  .help = "A certificate file, or a folder of certificates",
                  .optional_with = "--dir"},
                 {"--dir", "DIR",
                  "Folder of the CA to check against (default: the folder of the certificates)"}},
       .examples = "  npuctl certs inspect certs",
       .run = RunInspect,
       .is_local = true}};
}

}  // namespace npud
