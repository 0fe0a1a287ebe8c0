#include "client/doctor/cann.h"

#include "client/base/program.h"
#include "common/base/text.h"
#include "common/base/text_file.h"

namespace npud {
namespace {

constexpr size_t kMaxInfoBytes = 1 << 16;

std::string VersionIn(const std::string& path) {
  const Expected<std::string> text = ReadTextFile(path, kMaxInfoBytes);
  for (const Line& line : MeaningfulLines(text.ok() ? *text : "")) {
    const std::vector<std::string> parts = SplitList(line.text, '=');
    if (parts.size() == 2 && Lower(parts[0]) == "version") return parts[1];
  }
  return "";
}

}  // namespace

std::string CannHome() {
  const std::string home = GetEnv("ASCEND_HOME_PATH");
  return home.empty() ? GetEnv("ASCEND_TOOLKIT_HOME") : home;
}

std::string CannVersion() {
  const std::string home = CannHome();
  if (home.empty()) return "";
  for (const std::string& file :
       {std::string(Uname().machine) + "-linux/ascend_toolkit_install.info",
        std::string("ascend_toolkit_install.info"),
        std::string("share/info/runtime/version.info")}) {
    if (std::string version = VersionIn(home + "/" + file); !version.empty()) return version;
  }
  return "";
}

std::string DriverVersion() { return VersionIn("/usr/local/Ascend/driver/version.info"); }

}  // namespace npud
