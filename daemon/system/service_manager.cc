#include "daemon/system/service_manager.h"

#include <sys/un.h>

#include "common/base/text.h"
#include "ipc/local_socket.h"

namespace npud {
namespace {

std::string Setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

void NotifyServiceManager(const std::string& state) {
  const std::string name = Setting("NOTIFY_SOCKET");
  sockaddr_un address{.sun_family = AF_UNIX};
  if (name.empty() || name.size() >= sizeof address.sun_path) return;
  name.copy(address.sun_path, name.size());
  if (name[0] == '@') address.sun_path[0] = '\0';
  sendto(UniqueFd(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)).get(), state.data(), state.size(),
         MSG_NOSIGNAL, reinterpret_cast<sockaddr*>(&address),
         offsetof(sockaddr_un, sun_path) + name.size());
}

std::optional<std::chrono::microseconds> WatchdogPeriod() {
  const auto limit_us = ParseInteger(Setting("WATCHDOG_USEC"));
  const auto pid = ParseInteger(Setting("WATCHDOG_PID"));
  if (!limit_us.ok() || *limit_us <= 0 || (pid.ok() && *pid != getpid())) return std::nullopt;
  return std::chrono::microseconds(*limit_us / 3);
}

}  // namespace npud
