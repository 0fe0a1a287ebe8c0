#include "daemon/config/config.h"

#include <grp.h>

#include <CLI/CLI.hpp>

#include "certs/tls_context.h"
#include "common/api/status.h"
#include "common/dyno/gflags_syntax.h"
#include "common/net/tcp.h"
#include "common/request/output_roots.h"

namespace npud {
namespace {

constexpr int kMostOfAnyLimit = 1'000'000;

constexpr char kFooter[] = R"(Jobs and local clients reach npud through the folder NPUD_RUNTIME_DIR
(default: /run/npud, or /tmp/npud-<uid> if that is not usable). SIGHUP reloads the certificates.

Examples:
  npud                                 # accept local clients only
  npud --certs-dir /etc/npud/certs     # also listen on port 1778, with mutual TLS
  npud --enable-ipc-monitor            # replace dynolog, and listen on loopback)";

const char* ValueNameOf(const std::string& flag) {
  for (const auto& [ending, name] : {std::pair("dir", "DIR"),
                                     {"root", "DIR"},
                                     {"file", "FILE"},
                                     {"bind", "ADDRESS"},
                                     {"port", "PORT"},
                                     {"group", "GROUP"}}) {
    if (flag.ends_with(ending)) return name;
  }
  return "N";
}

}  // namespace

absl::StatusOr<Config> ParseConfig(const std::vector<std::string>& typed) {
  Config config{.port = net::kDefaultPort};
  std::string admin_group;
  CLI::App app("Relays profiling requests from npuctl to the jobs on this host.", "npud");
  app.footer(kFooter);
  app.get_formatter()->column_width(28);
  app.option_defaults()->take_last();
  app.set_version_flag("--version", "npud " NPUD_VERSION);
  app.add_option(
      "--certs-dir", config.certs_dir,
      "Folder that contains ca.crt, server.crt and server.key, or NO_CERTS for a port without TLS");
  app.add_option(
      "--key-password-file", config.key_password_file,
      "File that contains the password of an encrypted server.key (default: ask in the terminal)");
  app.add_option("--bind", config.bind,
                 "Address to listen on (default: all addresses, or loopback with NO_CERTS)");
  app.add_option("--port", config.port,
                 "TCP port; 0 selects a free port (default: " + std::to_string(config.port) + ")")
      ->check(CLI::Range(0, 65535));
  app.add_flag("--allow-anonymous", config.allow_anonymous,
               "Allow clients on a port without TLS to access the jobs of all users");
  app.add_option("--admin-group", admin_group,
                 "Local group whose members may access the jobs of all users");
  app.add_flag("--enable-jobs", config.enable_jobs,
               "Enable npushim in every job that starts, as NPUD_ENABLE=1 does");
  app.add_flag("--enable-ipc-monitor", config.ipc_monitor,
               "Also serve jobs without npushim that use KINETO_USE_DAEMON=1 or msMonitor's "
               "plugin. Such a capture can crash a job on PyTorch 2.13 or older");
  app.add_flag("--use-json", config.log_records, "Write npu-monitor's records to the log");
  app.add_option("--metric-log-dir", config.metric_log_dir,
                 "Write npu-monitor's records to this folder, for TensorBoard");
  app.add_option("--state-dir", config.state_dir,
                 "Folder in which to save rules and capture records, so that a restart keeps them");
  app.add_option("--metrics-port", config.metrics_port, "Serve Prometheus metrics on this port")
      ->check(CLI::Range(0, 65535));
  app.add_option("--metrics-bind", config.metrics_bind,
                 "Address on which to serve the metrics (default: " + config.metrics_bind + ")");
  app.add_option("--output-root", config.policy.output_roots,
                 "Allow jobs to write traces only under this folder; may be given more than once")
      ->take_all();
  const auto add_limit = [&](const char* flag, auto& limit, const std::string& help) {
    app.add_option(flag, limit, help + " (default: " + std::to_string(limit) + ")")
        ->check(CLI::Range(1, kMostOfAnyLimit));
  };
  add_limit("--max-processes", config.policy.max_processes_per_user,
            "Maximum number of processes per user");
  add_limit("--max-connections", config.max_connections,
            "Maximum number of connections per client");
  add_limit("--max-request-rate", config.max_request_rate,
            "Maximum number of requests per second per client");
  app.add_flag("--check-config", config.only_check, "Check the flags and certificates, and exit");
  app.add_option("--flagfile", "Read flags from this file, one flag per line");
  app.add_flag("--verbose", config.verbose, "Also log each process that connects or disconnects");
  std::set<std::string> switches;
  std::vector<std::string> names;
  for (CLI::Option* option : app.get_options()) {
    const std::string& name = option->get_lnames().front();
    names.push_back("--" + name);
    if (option->get_expected_max() == 0) {
      switches.insert(name);
    } else {
      option->option_text(ValueNameOf(name));
    }
  }
  auto plain = ReadGflagsSyntax(typed, switches, config.warnings);
  if (!plain.ok()) return Invalid(plain.error());
  std::vector<std::string>& arguments = *plain;
  try {
    std::reverse(arguments.begin(), arguments.end());
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    return Config{.text_to_print = app.help()};
  } catch (const CLI::CallForVersion& version) {
    return Config{.text_to_print = version.what() + std::string("\n")};
  } catch (const CLI::ExtrasError&) {
    const std::string extra = app.remaining().front();
    return Invalid(NotExpected(extra.substr(0, extra.find('=')), names, "see 'npud --help'"));
  } catch (const CLI::ParseError& error) {
    return Invalid(error.what() + std::string("; see 'npud --help'"));
  }

  config.listen_on_tcp = !config.certs_dir.empty() || config.ipc_monitor;
  if (config.certs_dir.empty() || certs::IsNoCerts(config.certs_dir)) {
    config.certs_dir.clear();
    if (config.bind.empty()) config.bind = "127.0.0.1";
  }
  if (!config.listen_on_tcp && app.count("--port") + app.count("--bind") > 0) {
    config.warnings.emplace_back("--port and --bind have no effect without --certs-dir");
  }
  if (!config.metrics_port && app.count("--metrics-bind") > 0) {
    config.warnings.emplace_back("--metrics-bind has no effect without --metrics-port");
  }
  if (!config.ipc_monitor && !config.metric_log_dir.empty()) {
    config.warnings.emplace_back("--metric-log-dir has no effect without --enable-ipc-monitor");
  }
  for (const std::string& root : config.policy.output_roots) {
    if (request::CheckInsideRoots(root, {"/"}).ok()) continue;
    return Invalid(IsNot(root, "an absolute path without '..'").text, "--output-root");
  }
  if (!admin_group.empty()) {
    const group* found = getgrnam(admin_group.c_str());
    if (found == nullptr)
      return Invalid("there is no group '" + admin_group + "'", "--admin-group");
    config.admin_group = found->gr_gid;
  }
  return config;
}

}  // namespace npud
