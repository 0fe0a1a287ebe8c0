#include <absl/strings/str_cat.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "client/doctor/checks.h"
#include "client/shell/output.h"
#include "common/base/text.h"
#include "ipc/runtime_dir.h"

namespace npud {
namespace {

std::optional<std::string> ReadProc(int64_t pid, const char* name) {
  const std::ifstream file(absl::StrCat("/proc/", pid, "/", name));
  if (!file) return std::nullopt;
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

bool Mentions(const std::string& text, const char* part) {
  return text.find(part) != std::string::npos;
}

// The identity of the daemon's socket in the first of `dirs` that has one, as seen from `root`.
std::optional<std::pair<dev_t, ino_t>> SocketIn(const std::string& root, const Row& dirs) {
  for (const std::string& dir : dirs) {
    struct stat socket {};
    if (stat((root + dir + ipc::kJobsSocket).c_str(), &socket) == 0)
      return std::pair(socket.st_dev, socket.st_ino);
  }
  return std::nullopt;
}

// The cause and the remedy, for a process whose shim is loaded.
std::pair<std::string, std::string> WhyNotConnected(int64_t pid, const std::string& its_dir,
                                                    bool has_daemon) {
  if (Mentions(ReadProc(pid, "status").value_or(""), "State:\tT"))
    return {"it is stopped", absl::StrCat("kill -CONT ", pid)};
  if (!has_daemon)
    return {"it has the shim, but no npud is running", "start npud; the job connects by itself"};
  struct stat owner {};
  const std::string proc = absl::StrCat("/proc/", pid);
  stat(proc.c_str(), &owner);
  const Row theirs =
      its_dir.empty() ? Row{"/run/npud", absl::StrCat("/tmp/npud-", owner.st_uid)} : Row{its_dir};
  Row ours;
  for (const ipc::RuntimeDir& dir : ipc::RuntimeDirs()) ours.push_back(dir.path);
  if (SocketIn(proc + (theirs[0].starts_with('/') ? "/root" : "/cwd/"), theirs) !=
      SocketIn("", ours)) {
    return {"it looks for npud in " + Join(theirs, " or ") + ", and this npud is not there",
            "give both the same NPUD_RUNTIME_DIR; a container has to mount that folder"};
  }
  return {
      "its shim has not connected: it does not trust this npud, has stood down, or is a forked "
      "child that does not train",
      "run npud as root, as the job's user, or as the owner of a folder that only it can write; "
      "see the job's stderr"};
}

std::pair<std::string, std::string> WhyNotListed(int64_t pid, bool has_daemon) {
  if (!ReadProc(pid, "status"))
    return {"there is no such process", "a pid from inside a container differs from the host's"};
  const auto maps = ReadProc(pid, "maps");
  const auto entries = ReadProc(pid, "environ");
  if (!maps || !entries)
    return {"it belongs to another user", "ask as that user, as root, or in npud's --admin-group"};
  std::map<std::string, std::string> environment;
  for (const std::string& entry : SplitList(*entries, '\0')) {
    environment[entry.substr(0, entry.find('='))] = entry.substr(entry.find('=') + 1);
  }
  const auto is_set_to = [&](const char* name, bool wanted) {
    const auto on = ParseBool(environment[name]);
    return on.ok() && *on == wanted;
  };
  if (is_set_to("NPUD_ENABLE", false))
    return {"its NPUD_ENABLE keeps the shim off", "restart it with NPUD_ENABLE=1"};
  if (Mentions(*maps, "npushim/_native"))
    return WhyNotConnected(pid, environment["NPUD_RUNTIME_DIR"], has_daemon);
  if (!Mentions(*maps, "python"))
    return {"it is not a Python process",
            "give the pid of a rank; 'npuctl status --all' lists them"};
  if (environment["NPUD_ENABLE"].empty() && !is_set_to("MSMONITOR_USE_DAEMON", true)) {
    return {"it was started without NPUD_ENABLE=1", "restart it with NPUD_ENABLE=1"};
  }
  if (!Mentions(*maps, "libtorch") && !Mentions(*maps, "mindspore")) {
    return {"it has not imported PyTorch or MindSpore", "wait until it has"};
  }
  return {"its Python does not have npushim, or was started with -S",
          "install npushim in that Python, and restart the job"};
}

}  // namespace

Finding ExplainProcess(int64_t pid, const absl::StatusOr<v1::HostStatus>& status) {
  const std::string name = absl::StrCat("pid ", pid);
  const v1::HostStatus known = status.value_or(v1::HostStatus());
  for (const v1::Process& process : known.processes()) {
    if (process.pid() != pid) continue;
    if (process.default_target())
      return {name, Health::kOk,
              absl::StrCat("it is listed, as rank ", process.rank(), " of ", process.job())};
    return {name, Health::kWarning,
            "it is connected, but has not stepped, built an optimizer or initialised a device",
            absl::StrCat("'npuctl status --all' lists it, and --pids ", pid, " captures it")};
  }
  const auto [cause, remedy] = WhyNotListed(pid, status.ok());
  return {name, Health::kFailed, cause, remedy};
}

}  // namespace npud
