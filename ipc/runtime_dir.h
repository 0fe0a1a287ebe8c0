// Where daemon, client and shim meet, and whom they accept as the daemon there.
#pragma once

#include <string>
#include <vector>

namespace npud::ipc {

inline constexpr char kControlSocket[] = "/control.sock";
inline constexpr char kJobsSocket[] = "/jobs.sock";
// While it exists, _npushim_boot.py switches the shim on in every job that starts.
inline constexpr char kJobsSwitch[] = "/enable-jobs";

struct RuntimeDir {
  std::string path;
  // The fallback under /tmp. Anyone could have made it, so owning it proves nothing.
  bool per_user = false;
};

// NPUD_RUNTIME_DIR alone if it is set; else /run/npud, then /tmp/npud-<uid>.
std::vector<RuntimeDir> RuntimeDirs();

// Whether the peer of `socket` is root, this user, or the owner of `dir` while no one else can
// write to it.
bool IsTrustedDaemon(int socket, const RuntimeDir& dir);

}  // namespace npud::ipc
