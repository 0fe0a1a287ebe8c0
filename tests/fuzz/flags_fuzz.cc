// Both command lines, the flag file, and every source of hosts. The first byte chooses which.
#include <absl/strings/str_split.h>

#include "client/connect/schedulers.h"
#include "client/flags/connection_flags.h"
#include "client/flags/trace_flags.h"
#include "client/shell/command_line.h"
#include "daemon/config/config.h"
#include "tests/fuzz/targets.h"

void npud::fuzz::Flags(std::string_view bytes) {
  if (bytes.empty()) return;
  const std::string text(bytes.substr(1));
  const std::vector<std::string> lines = absl::StrSplit(text, '\n');
  const std::string folded = FoldWord(text);
  // These flags open whatever the input names, such as a terminal.
  const bool names_file =
      folded.find("flagfile") != std::string::npos ||
      (folded.find("config") != std::string::npos && text.find('/') != std::string::npos);
  const auto answer = [&](const std::vector<std::string>& words) -> absl::StatusOr<std::string> {
    return words[0] == "squeue" ? lines[0] : text;
  };
  const auto check_request = [](const Arguments& arguments) {
    return RequestFromFlags(arguments).ok() ? kSucceeded : kUsage;
  };
  switch (names_file ? 0 : static_cast<unsigned char>(bytes[0]) % 7) {
    case 0:
      if (const auto hosts = ParseHosts(text, 1778); hosts.ok()) {
        std::set<std::string> names;
        for (const Endpoint& host : *hosts) names.insert(host.host);
        Require(!names.contains("") && hosts->size() <= kMaxHosts);
        FoldHosts({names.begin(), names.end()});
      }
      return;
    case 1:
      return ReadHostFile(MemoryFile(text).path, 1778).IgnoreError();
    case 2:
      return AskSlurm("1", 1778, answer).IgnoreError();
    case 3:
      return AskKubernetes("a=b", "", 1778, answer).IgnoreError();
    case 4:
      return ParseConfig(lines).IgnoreError();
    case 5:
      return ParseConfig({"--flagfile", MemoryFile(text).path}).IgnoreError();
    default:
      RunCommandLine({{"t", "", TraceFlags(), "", check_request}}, ConnectionFlags(),
                     absl::StrSplit("t\n" + text, '\n'));
  }
}
