#include "ipc/runtime_dir.h"

#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>

#include "ipc/local_socket.h"

namespace npud::ipc {

std::vector<RuntimeDir> RuntimeDirs() {
  const char* chosen = std::getenv("NPUD_RUNTIME_DIR");
  if (chosen == nullptr || *chosen == '\0') {
    return {{"/run/npud"}, {"/tmp/npud-" + std::to_string(geteuid()), true}};
  }
  // A job may change its working directory later.
  char cwd[PATH_MAX];
  if (*chosen != '/' && getcwd(cwd, sizeof cwd) != nullptr) {
    return {{std::string(cwd) + "/" + chosen}};
  }
  return {{chosen}};
}

bool IsTrustedDaemon(int socket, const RuntimeDir& dir) {
  const auto peer = PeerCredentials(socket);
  if (!peer) return false;
  if (peer->uid == 0 || peer->uid == geteuid()) return true;
  struct stat folder {};
  return !dir.per_user && stat(dir.path.c_str(), &folder) == 0 && folder.st_uid == peer->uid &&
         (folder.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

}  // namespace npud::ipc
