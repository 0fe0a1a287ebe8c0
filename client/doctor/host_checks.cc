#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <cstring>
#include <filesystem>
#include <random>

#include "certs/inspect.h"
#include "certs/tls_context.h"
#include "client/doctor/cann.h"
#include "client/doctor/checks.h"
#include "client/run/job.h"
#include "client/run/msprof.h"
#include "client/shell/output.h"
#include "common/base/unique_fd.h"

namespace npud {
namespace {

constexpr int kExpiryNoticeDays = 30;
// The vendor's figures: what one device writes in training, for the longest advised capture.
constexpr int64_t kDeviceBytesPerSecond = 60 << 20;
constexpr int64_t kLongestCaptureSeconds = 300;
constexpr int64_t kLeastFreeBytes = 256 << 20;

constexpr std::pair<const char*, const char*> kConflicts[] = {
    {"MS_PROFILER_OPTIONS", "MindSpore profiles the whole run itself"},
    {"PROFILING_MODE", "msprof controls profiling, even if the value is false"},
    {"PROFILER_SAMPLECONFIG", "msprof controls profiling"},
    {"PROF_CONFIG_PATH", "torch_npu's own dynamic profiler can start a second capture"},
    {"MINDSPORE_DUMP_CONFIG", "dumping tensors distorts the measured times"},
    {"ASCEND_DUMP_SCENE", "dumping tensors distorts the measured times"},
    {"NPU_COLLECT_PATH", "dumping tensors distorts the measured times"}};

Finding CheckCann(bool has_npu) {
  std::error_code error;
  const std::string home = CannHome();
  if (!home.empty() && !std::filesystem::is_directory(home, error)) {
    return {"CANN", Health::kFailed, "the environment points to " + home + ", which does not exist",
            "source the set_env.sh of the CANN that is installed"};
  }
  if (!home.empty()) {
    if (!FindProgram("msprof").empty()) return {"CANN", Health::kOk, home};
    return {"CANN", Health::kWarning, home + ", but msprof is not on PATH, so parsing will fail",
            "source CANN's set_env.sh"};
  }
  for (const std::string root : {"/usr/local/Ascend/cann", "/usr/local/Ascend/ascend-toolkit"}) {
    if (!std::filesystem::exists(root + "/set_env.sh", error)) continue;
    return {"CANN", Health::kFailed, "CANN is installed, but its environment variables are not set",
            "source " + root + "/set_env.sh"};
  }
  if (has_npu)
    return {"CANN", Health::kFailed, "this host has an NPU, but CANN is not installed",
            "install the CANN toolkit, and source its set_env.sh"};
  return {"CANN", Health::kSkipped, "not installed; only Ascend NPUs need it"};
}

// Bytes a second, or nothing with errno set.
std::optional<double> MeasureWriteSpeed(const std::string& folder) {
  constexpr int kBlocks = 64;
  std::string name = folder + "/.npuctl-doctor-XXXXXX";
  const UniqueFd file(mkostemp(name.data(), O_CLOEXEC));
  if (!file) return std::nullopt;
  unlink(name.c_str());
  // Zeros would flatter a file system that compresses.
  std::vector<uint64_t> block((1 << 20) / sizeof(uint64_t));
  std::generate(block.begin(), block.end(), std::mt19937_64(std::random_device()()));
  const auto began = std::chrono::steady_clock::now();
  const auto elapsed = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  };
  double written = 0;
  for (int count = 0; count < kBlocks && elapsed() < 2; ++count) {
    const ssize_t size = write(file.get(), block.data(), block.size() * sizeof(uint64_t));
    if (size <= 0) return std::nullopt;
    written += static_cast<double>(size);
  }
  return fdatasync(file.get()) == 0 ? std::optional(written / elapsed()) : std::nullopt;
}

}  // namespace

int CheckAscend(Findings& findings) {
  int devices = 0;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/dev", error)) {
    const std::string name = entry.path().filename();
    devices += static_cast<int>(name.starts_with("davinci") && ParseInteger(name.substr(7)).ok());
  }
  findings.push_back(CheckCann(devices > 0));
  const char* remedy =
      "check the driver, and check that this user is in the group that owns the devices "
      "(HwHiAiUser)";
  if (FindProgram("npu-smi").empty()) {
    findings.push_back(
        devices > 0 ? Finding{"npu-smi", Health::kWarning, "not on PATH", remedy}
                    : Finding{"npu-smi", Health::kSkipped, "not installed, and there is no NPU"});
    return devices;
  }
  const auto result = RunProgram({"npu-smi", "info"}, std::chrono::seconds(20));
  if (result.ok() && result->code == 0) {
    findings.push_back(
        {"npu-smi", Health::kOk, "npu-smi works; " + Counted(devices, "device") + " in /dev"});
  } else {
    findings.push_back({"npu-smi", Health::kFailed,
                        result.ok() ? result->LastLine() : ErrorText(result.status()), remedy});
  }
  return devices;
}

void CheckNpuMonitor(bool has_plugin, Findings& findings) {
  if (CannHome().empty()) return;
  const std::string version = CannVersion();
  const auto major = ParseInteger(version.substr(0, version.find('.')));
  const std::string preload = "LD_PRELOAD=" + ShellQuote(CannHome() + "/lib64/libmspti.so");
  const auto add = [&](Health health, const std::string& detail, const std::string& remedy = "") {
    findings.push_back({"npu-monitor", health, detail, remedy});
  };
  const bool loads_itself = major.ok() && *major >= 9;
  if (!has_plugin) {
    return add(Health::kSkipped,
               "this Python does not have msMonitor's plugin, which only npu-monitor needs" +
                   (loads_itself ? "" : "; before CANN 9, npu-monitor also needs " + preload));
  }
  if (loads_itself) return add(Health::kOk, "CANN " + version + " loads libmspti.so by itself");
  const std::string remedy = "export " + preload + " before the job starts";
  const Row preloaded = absl::StrSplit(GetEnv("LD_PRELOAD"), absl::ByAnyChar(": "));
  for (const std::filesystem::path library : preloaded) {
    if (!library.filename().string().starts_with("libmspti.so")) continue;
    if (library.has_parent_path() && access(library.c_str(), R_OK) != 0) {
      return add(Health::kWarning,
                 "LD_PRELOAD names " + library.string() + ", which does not exist",
                 "set LD_PRELOAD to lib64/libmspti.so of the installed CANN toolkit");
    }
    return add(Health::kOk, "LD_PRELOAD has libmspti.so");
  }
  add(Health::kWarning,
      "before CANN 9, npu-monitor records nothing unless libmspti.so is preloaded, and " +
          (major.ok() ? "this is CANN " + version : "the version of this CANN is unknown"),
      remedy);
}

void CheckEnvironment(bool has_npu, Findings& findings) {
  const size_t before = findings.size();
  for (const auto& [name, effect] : kConflicts) {
    if (GetEnv(name).empty()) continue;
    findings.push_back({"variables", Health::kWarning, absl::StrCat(name, " is set: ", effect),
                        absl::StrCat("unset ", name)});
  }
  if (const auto on = ParseBool(GetEnv("NPUD_ENABLE")); on.ok() && !*on) {
    findings.push_back({"variables", Health::kWarning, "the value of NPUD_ENABLE disables the shim",
                        "export NPUD_ENABLE=1"});
  }
  if (findings.size() == before)
    findings.push_back({"variables", Health::kOk, "no conflicting variables are set"});
  // Only the Ascend tools have rules about the user and the umask.
  const bool is_ascend = has_npu || !CannHome().empty();
  const bool is_root = geteuid() == 0;
  findings.push_back(!is_root || !is_ascend
                         ? Finding{"user", Health::kOk, is_root ? "root" : "not root"}
                         : Finding{"user", Health::kWarning,
                                   "root; the Ascend profiler should not be run as root",
                                   "run jobs as an ordinary user"});
  const mode_t mask = umask(0);
  umask(mask);
  const std::string text = absl::StrFormat("%04o", mask);
  findings.push_back((mask & 0027) == 0027 || !is_ascend
                         ? Finding{"umask", Health::kOk, text}
                         : Finding{"umask", Health::kWarning,
                                   text + ", which is less strict than the Ascend tools recommend",
                                   "umask 0027"});
}

void CheckCertificates(const std::string& dir, Findings& findings) {
  if (dir.empty() || certs::IsNoCerts(dir))
    return findings.push_back({"certificates", Health::kSkipped, "no --certs-dir was given"});
  const char* remedy = "create new certificates with 'npuctl certs issue' or 'npuctl certs init'";
  bool has_role = false;
  for (const certs::Description& each : certs::Inspect(dir)) {
    if (!each.in_use) continue;
    has_role |= !each.path.ends_with("ca.crt");
    if (!each.status.ok()) {
      findings.push_back({"certificates", Health::kFailed, ErrorText(each.status), remedy});
      continue;
    }
    const int64_t days = (each.expires_unix_s - std::time(nullptr)) / 86400;
    const bool is_soon = days < kExpiryNoticeDays;
    findings.push_back({"certificates", is_soon ? Health::kWarning : Health::kOk,
                        each.path + " expires in " + Counted(days, "day"), is_soon ? remedy : ""});
  }
  if (!has_role)
    findings.push_back({"certificates", Health::kFailed,
                        dir + " has no readable client.crt or server.crt", remedy});
}

void CheckOutput(const std::string& folder, int devices, Findings& findings) {
  const char* remedy = "choose another folder with --log-file";
  if (const absl::Status status = CheckWritable(folder); !status.ok()) {
    return findings.push_back({"output path", Health::kFailed, ErrorText(status), remedy});
  }
  const std::string nearest = NearestExisting(folder);
  struct stat entry {};
  if (stat(nearest.c_str(), &entry) == 0 && (entry.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH) {
    findings.push_back({"output path", Health::kFailed, "anyone can write to " + nearest,
                        "chmod o-w " + ShellQuote(nearest)});
  } else {
    findings.push_back({"output path", Health::kOk, nearest + " is writable"});
  }
  std::error_code error;
  const auto free_bytes = static_cast<int64_t>(std::filesystem::space(nearest, error).available);
  const int64_t needed_rate = kDeviceBytesPerSecond * std::max(devices, 1);
  const std::string for_devices = " for " + Counted(std::max(devices, 1), "device");
  const std::string space = FormatBytes(free_bytes) + " free; a 5-minute capture can need " +
                            FormatBytes(needed_rate * kLongestCaptureSeconds) + for_devices;
  if (free_bytes < kLeastFreeBytes)
    return findings.push_back({"disk space", Health::kFailed, space, remedy});
  const bool is_roomy = free_bytes >= needed_rate * kLongestCaptureSeconds;
  findings.push_back({"disk space", is_roomy ? Health::kOk : Health::kWarning, space,
                      is_roomy ? "" : "keep captures short, or set --storage-limit"});
  const auto speed = MeasureWriteSpeed(nearest);
  if (!speed)
    return findings.push_back({"write speed", Health::kFailed,
                               absl::StrCat("writing failed: ", std::strerror(errno)), remedy});
  const bool is_fast = *speed >= static_cast<double>(needed_rate);
  findings.push_back({"write speed", is_fast ? Health::kOk : Health::kWarning,
                      FormatBytes(static_cast<int64_t>(*speed)) +
                          "/s; the recommended speed for Ascend is " + FormatBytes(needed_rate) +
                          "/s" + for_devices,
                      is_fast ? "" : "use a faster disk, or capture fewer ranks with --rank-list"});
}

}  // namespace npud
