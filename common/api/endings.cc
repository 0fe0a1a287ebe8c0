#include "common/api/endings.h"

#include <absl/strings/str_cat.h>

#include <csignal>
#include <map>

namespace npud {
namespace {

// A crash during the shutdown is still a crash.
bool WasStoppedWithItsJob(const v1::Record::Ending& ending) {
  return ending.in_shutdown() && !ending.has_exception() && !ending.by_ray() &&
         (ending.has_signal()      ? ending.signal() == SIGKILL
          : ending.has_exit_code() ? ending.exit_code() != 0
                                   : !ending.orderly());
}

}  // namespace

bool WasToldToEnd(const v1::Record::Ending& ending) {
  // A handler that exits often gives the code that a shell would.
  const int signal = ending.has_signal() ? ending.signal() : std::max(ending.exit_code(), 0) - 128;
  return WasStoppedWithItsJob(ending) || ending.exception().starts_with("KeyboardInterrupt") ||
         (!ending.has_exception() && (signal == SIGTERM || signal == SIGINT || signal == SIGHUP));
}

bool IsDeath(const v1::Record::Ending& ending) {
  if (WasToldToEnd(ending) || ending.by_ray()) return false;
  if (ending.has_exception() || ending.has_signal()) return true;
  return ending.has_exit_code() ? ending.exit_code() != 0
                                : ending.has_orderly() && !ending.orderly();
}

std::string DescribeEnding(const v1::Record::Ending& ending) {
  static const std::map<int, const char*> kNames = {
      {SIGKILL, "SIGKILL"}, {SIGTERM, "SIGTERM"}, {SIGSEGV, "SIGSEGV"},
      {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},   {SIGINT, "SIGINT"},
      {SIGHUP, "SIGHUP"},   {SIGILL, "SIGILL"},   {SIGFPE, "SIGFPE"}};
  if (ending.has_exception()) return "raised " + ending.exception();
  if (WasStoppedWithItsJob(ending)) return "was stopped with its job";
  if (ending.has_signal()) {
    const auto name = kNames.find(ending.signal());
    return "was killed by " +
           (name != kNames.end() ? name->second : absl::StrCat("signal ", ending.signal()));
  }
  if (ending.by_ray())
    return ending.has_exit_code() ? "was ended by Ray"
                                  : "disappeared while idle, which happens when Ray ends a worker";
  if (ending.has_exit_code()) return absl::StrCat("exited with code ", ending.exit_code());
  if (!ending.has_orderly()) return "ended";
  return ending.orderly() ? "exited"
                          : "disappeared without a normal Python shutdown, which happens after a "
                            "kill or a crash";
}

}  // namespace npud
