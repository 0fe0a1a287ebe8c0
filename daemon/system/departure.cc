#include "daemon/system/departure.h"

#include <cerrno>
#include <csignal>
#include <fstream>
#include <sstream>

namespace npud {

Departure DepartureOf(pid_t pid) {
  // PF_EXITING. A process has it before its descriptors close, and may be a zombie only much later.
  constexpr uint64_t kExiting = 4;
  if (pid <= 0) return Departure::kUnknown;
  std::string stat;
  std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), stat, '\0');
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  std::string state;
  std::string skipped;
  uint64_t flags = 0;
  if (fields >> state >> skipped >> skipped >> skipped >> skipped >> skipped >> flags) {
    return state == "Z" || (flags & kExiting) != 0 ? Departure::kDied : Departure::kRunsOn;
  }
  // /proc may hide other users' processes.
  return kill(pid, 0) != 0 && errno == ESRCH ? Departure::kDied : Departure::kUnknown;
}

}  // namespace npud
