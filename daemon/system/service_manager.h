// What npud tells systemd, by the protocol of sd_notify(3). It is one datagram, for which
// libsystemd would bring in five more libraries.
#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace npud {

// `state` is lines such as "READY=1". Does nothing unless a service manager started npud.
void NotifyServiceManager(const std::string& state);

// How often it wants "WATCHDOG=1", with room to spare; nothing if it does not.
std::optional<std::chrono::microseconds> WatchdogPeriod();

}  // namespace npud
