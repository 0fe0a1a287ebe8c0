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
    return {"the process is stopped", absl::StrCat("kill -CONT ", pid)};
  if (!has_daemon)
    return {"the process has the shim, but no npud is running",
            "start npud; the job then connects automatically"};
  struct stat owner {};
  const std::string proc = absl::StrCat("/proc/", pid);
  stat(proc.c_str(), &owner);
  const Row theirs =
      its_dir.empty() ? Row{"/run/npud", absl::StrCat("/tmp/npud-", owner.st_uid)} : Row{its_dir};
  Row ours;
  for (const ipc::RuntimeDir& dir : ipc::RuntimeDirs()) ours.push_back(dir.path);
  if (SocketIn(proc + (theirs[0].starts_with('/') ? "/root" : "/cwd/"), theirs) !=
      SocketIn("", ours)) {
    return {"the process looks for npud in " + Join(theirs, " or ") +
                ", but this npud uses another folder",
            "set the same NPUD_RUNTIME_DIR for the job and for npud; a container must mount that "
            "folder"};
  }
  return {
      "the shim has not connected: it does not trust this npud, or it has turned itself off, or "
      "the process is a forked child that does not train",
      "run npud as root, as the job's user, or as the owner of a runtime folder that no other user "
      "can write to; also check the job's stderr"};
}

std::pair<std::string, std::string> WhyNotListed(int64_t pid, bool has_daemon) {
  if (!ReadProc(pid, "status"))
    return {"there is no such process",
            "use the pid on the host, which differs from the pid inside a container"};
  const auto maps = ReadProc(pid, "maps");
  const auto entries = ReadProc(pid, "environ");
  if (!maps || !entries)
    return {"the process belongs to another user",
            "run npuctl as that user, as root, or as a member of npud's --admin-group"};
  std::map<std::string, std::string> environment;
  for (const std::string& entry : SplitList(*entries, '\0')) {
    environment[entry.substr(0, entry.find('='))] = entry.substr(entry.find('=') + 1);
  }
  const auto is_set_to = [&](const char* name, bool wanted) {
    const auto on = ParseBool(environment[name]);
    return on.ok() && *on == wanted;
  };
  if (is_set_to("NPUD_ENABLE", false))
    return {"the value of NPUD_ENABLE in the process disables the shim",
            "restart the job with NPUD_ENABLE=1"};
  if (Mentions(*maps, "npushim/_native"))
    return WhyNotConnected(pid, environment["NPUD_RUNTIME_DIR"], has_daemon);
  if (!Mentions(*maps, "python"))
    return {"this is not a Python process",
            "give the pid of a rank; 'npuctl status --all' lists them"};
  if (environment["NPUD_ENABLE"].empty() && !is_set_to("MSMONITOR_USE_DAEMON", true)) {
    return {"the process was started without NPUD_ENABLE=1", "restart the job with NPUD_ENABLE=1"};
  }
  if (!Mentions(*maps, "libtorch") && !Mentions(*maps, "mindspore")) {
    return {"the process has not imported PyTorch or MindSpore",
            "wait until the process imports its framework"};
  }
  return {"the Python of the process does not have npushim, or was started with -S",
          "install npushim in that Python, and restart the job"};
}

}  // namespace

Finding ExplainProcess(int64_t pid, const absl::StatusOr<v1::HostStatus>& status) {
  const std::string name = absl::StrCat("pid ", pid);
  const v1::HostStatus known = status.value_or(v1::HostStatus());
  for (const v1::Process& process : known.processes()) {
    if (process.pid() != pid) continue;
    if (process.default_target())
      return {
          name, Health::kOk,
          absl::StrCat("the process is listed as rank ", process.rank(), " of ", process.job())};
    return {name, Health::kWarning,
            "the process is connected, but has not run a step, built an optimizer or initialised a "
            "device",
            absl::StrCat("'npuctl status --all' lists it, and --pids ", pid, " captures it")};
  }
  const auto [cause, remedy] = WhyNotListed(pid, status.ok());
  return {name, Health::kFailed, cause, remedy};
}

}  // namespace npud
