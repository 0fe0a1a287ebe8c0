#include "shim/native/output_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstring>
#include <string_view>
#include <vector>

#include "common/base/text.h"
#include "common/request/output_roots.h"

namespace npud::shim {
namespace {

constexpr int kMaxLinks = 40;
constexpr char kRemedy[] = "; choose another --log-file";

Problem Refusal(const std::string& reason) { return {reason + kRemedy}; }

Problem Cannot(const char* action, const std::string& path) {
  char buffer[128];
  const char* cause = strerror_r(errno, buffer, sizeof buffer);
  return Refusal(std::string("cannot ") + action + " " + path + ": " + cause);
}

// Pushes the components of `path` so that the first one is at the back.
void PushComponents(std::string_view path, std::vector<std::string>& pending) {
  while (!path.empty()) {
    const size_t start = path.rfind('/') + 1;
    if (start < path.size()) pending.emplace_back(path.substr(start));
    path = path.substr(0, start == 0 ? 0 : start - 1);
  }
}

// ASCII letters and digits, white space, ._-/~ and the CJK ideographs U+4E00 to U+9FA5.
bool HasAscendName(std::string_view path) {
  constexpr std::string_view kPunctuation = "._-/~ \t\n\r\f\v";
  while (!path.empty()) {
    const char c = path[0];
    const std::string_view wide = path.substr(0, 3);
    if ((c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') ||
        kPunctuation.find(c) != std::string_view::npos) {
      path.remove_prefix(1);
    } else if (wide.size() == 3 && wide >= "\u4e00" && wide <= "\u9fa5") {
      path.remove_prefix(3);
    } else {
      return false;
    }
  }
  return true;
}

bool IsOurs(const struct stat& entry) { return entry.st_uid == 0 || entry.st_uid == geteuid(); }

// Walks `absolute` as the kernel would. With `create`, makes the folders that are missing.
Expected<OutputFolder> Walk(const std::string& absolute, bool create) {
  OutputFolder folder;
  std::vector<std::string> pending;
  PushComponents(absolute, pending);
  for (int links = 0; !pending.empty();) {
    const std::string name = std::move(pending.back());
    pending.pop_back();
    if (name == "..") folder.path = folder.path.substr(0, folder.path.rfind('/'));
    if (name == "." || name == "..") continue;
    const std::string path = folder.path + "/" + name;
    struct stat entry {};
    if (lstat(path.c_str(), &entry) != 0) {
      if (errno != ENOENT) return Cannot("reach", path);
      if (!create) {
        folder.path = path;
        continue;
      }
      if ((mkdir(path.c_str(), 0750) != 0 && errno != EEXIST) || lstat(path.c_str(), &entry) != 0) {
        return Cannot("make", path);
      }
    }
    if (S_ISLNK(entry.st_mode)) {
      if (!IsOurs(entry)) return Refusal(path + " is a link that another user controls");
      char target[PATH_MAX];
      const ssize_t size = readlink(path.c_str(), target, sizeof target);
      if (size <= 0 || ++links > kMaxLinks) return Refusal(path + " is a broken link");
      if (target[0] == '/') folder.path.clear();
      PushComponents({target, static_cast<size_t>(size)}, pending);
      continue;
    }
    if (!S_ISDIR(entry.st_mode)) return Refusal(path + " is a file, not a folder");
    if ((entry.st_mode & S_IWOTH) != 0 && !IsOurs(entry)) {
      return Refusal(path + " is a world-writable folder that another user controls");
    }
    if ((entry.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH) {
      folder.warning = path + " is world-writable, so any user can replace what is written there";
    }
    folder.path = path;
  }
  if (folder.path.empty()) folder.path = "/";
  return folder;
}

}  // namespace

Expected<OutputFolder> PrepareOutputFolder(const std::string& requested, const PathRules& rules,
                                           std::vector<std::string> roots) {
  std::string absolute = requested;
  if (requested.rfind('/', 0) != 0) {
    char cwd[PATH_MAX];
    if (getcwd(cwd, sizeof cwd) == nullptr) return Cannot("find", "the job's working folder");
    absolute = std::string(cwd) + "/" + requested;
  }
  // A refused request leaves no folders behind.
  auto folder = Walk(absolute, /*create=*/false);
  if (!folder.ok()) return folder;
  for (std::string& root : roots) {
    if (const auto resolved = Walk(root, /*create=*/false); resolved.ok()) root = resolved->path;
  }
  if (const auto inside = request::CheckInsideRoots(folder->path, roots); !inside.ok())
    return inside.problem();
  if (rules.ascend_names && !HasAscendName(folder->path)) {
    return Refusal(
        "this profiler accepts only letters, digits, Chinese characters, spaces and ._-/~ in a "
        "path, so it cannot use " +
        folder->path);
  }
  if (const size_t at = folder->path.find_first_of(rules.refused); at != std::string::npos) {
    return Refusal("CANN does not accept the character " + Printable(folder->path.substr(at, 1)) +
                   " in a path, so it cannot use " + folder->path);
  }
  const std::string checked = folder->path;
  if (access(checked.c_str(), W_OK | X_OK) == 0) return folder;
  folder = Walk(checked, /*create=*/true);
  if (folder.ok() && folder->path != checked)
    return Refusal(checked + " changed while it was being created");
  if (folder.ok() && access(folder->path.c_str(), W_OK | X_OK) != 0) {
    return Cannot("write to", folder->path);
  }
  return folder;
}

}  // namespace npud::shim
