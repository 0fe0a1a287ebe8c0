// npud: reads its flags, and runs the daemon until SIGTERM or SIGINT.
#include <absl/synchronization/mutex.h>
#include <malloc.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdio>

#include "daemon/daemon.h"
#include "daemon/system/log.h"
#include "daemon/system/service_manager.h"
#include "daemon/system/time_limit.h"

namespace npud {
namespace {

constexpr std::chrono::seconds kStartLimit{20};
constexpr std::chrono::seconds kStopLimit{5};

// Must run before any thread starts, so that all of them inherit the mask.
sigset_t BlockSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

// Returns the signal, having fed the watchdog for as long as the daemon's loop answers.
int AwaitSignal(const sigset_t& signals, Daemon& daemon) {
  const auto period = WatchdogPeriod();
  while (true) {
    timespec limit{};
    if (period) {
      daemon.AwaitLoop();
      NotifyServiceManager("WATCHDOG=1");
      limit = {period->count() / 1'000'000, period->count() % 1'000'000 * 1000};
    }
    if (const int number = sigtimedwait(&signals, nullptr, period ? &limit : nullptr); number > 0) {
      return number;
    }
  }
}

void Reload(Daemon& daemon) {
  NotifyServiceManager("RELOADING=1");
  const absl::Status status = daemon.Reload();
  const std::string failure =
      status.ok() ? "" : "the old certificates stay in use: " + Printable(ErrorText(status));
  if (!status.ok()) spdlog::error("{}", failure);
  NotifyServiceManager("READY=1\nSTATUS=" + failure);
}

absl::Status Run(const Config& config) {
  // Before signals are blocked, so that Ctrl-C ends a prompt for a password.
  certs::Credentials credentials(config.certs_dir, config.key_password_file);
  const absl::Status loaded = credentials.Load();
  const sigset_t signals = BlockSignals();
  StartLog(config.verbose);
  for (const std::string& warning : config.warnings) spdlog::warn("{}", warning);
  if (loaded.ok() && config.only_check) spdlog::info("the flags and any certificates are valid");
  if (!loaded.ok() || config.only_check) return loaded;

  const std::string remedy =
      "; check that the file systems of --state-dir and of npud's other folders respond";
  std::optional<TimeLimit> limit(std::in_place, kStartLimit,
                                 "start-up is taking too long" + remedy);
  const auto daemon = Daemon::Start(config, credentials);
  if (!daemon.ok()) return daemon.status();
  limit.reset();
  NotifyServiceManager("READY=1");
  while (AwaitSignal(signals, **daemon) == SIGHUP) Reload(**daemon);
  NotifyServiceManager("STOPPING=1");
  spdlog::info("shutting down; captures in progress continue in their jobs");
  // The daemon is destroyed before the limit is.
  limit.emplace(kStopLimit, "shutdown is taking too long, so unsaved state is lost" + remedy);
  return absl::OkStatus();
}

}  // namespace
}  // namespace npud

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);
  // Threads come and go with callers, and each further arena would keep memory for good.
  mallopt(M_ARENA_MAX, 1);
  // Debian builds Abseil with this on, which takes a global lock for each lock of gRPC's.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  const auto config = npud::ParseConfig({argv + 1, argv + argc});
  absl::Status status = config.status();
  if (config.ok() && config->text_to_print) {
    std::fputs(config->text_to_print->c_str(), stdout);
  } else if (config.ok()) {
    status = npud::Run(*config);
    // An orderly exit would wait for stderr, which the log's thread holds.
    if (!npud::FlushLog()) std::_Exit(status.ok() ? 0 : 1);
  }
  if (status.ok()) return 0;
  std::fprintf(stderr, "npud: %s\n", npud::Printable(npud::ErrorText(status)).c_str());
  return config.ok() ? 1 : 2;
}
