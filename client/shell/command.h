// What a command is: its flags, its help, and a function.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/base/text.h"

namespace npud {

enum ExitCode : int {
  kSucceeded = 0,
  kFailed = 1,
  kUsage = 2,
  kPartial = 3,
  kUnreachable = 4,
  kInterrupted = 130,
};

// The heading of the flags that may also stand before a command.
inline constexpr char kCommonGroup[] = "Connection and output";

struct Flag {
  std::string name;        // "--iterations"; without dashes, a positional argument.
  std::string value_name;  // Empty for a switch.
  std::string help;
  std::string group = "Options";
  std::string alias;  // With one dash, as msprof-analyze has them.
};

// The flags that were given, as text. A bare switch is "true".
struct Arguments {
  std::map<std::string, std::string> values;
  std::vector<std::string> job;  // The words after "--", as they were typed.

  bool Has(const std::string& flag) const { return values.contains(flag); }
  std::string Get(const std::string& flag, const std::string& fallback = "") const {
    return Has(flag) ? values.at(flag) : fallback;
  }
  bool IsOn(const std::string& flag) const { return Get(flag) == "true"; }
  // The first of `choices` if the flag was not given.
  Expected<std::string> Choice(const std::string& flag,
                               const std::vector<std::string>& choices) const {
    auto choice = ParseChoice(Get(flag, choices.front()), choices);
    return choice.ok() ? choice : Problem{flag + ": " + choice.error()};
  }
  bool json() const { return IsOn("--json"); }
};

struct Command {
  std::string name;  // "status", or "certs init".
  std::string summary;
  std::vector<Flag> flags;
  std::string examples;
  ExitCode (*run)(const Arguments&) = nullptr;  // Null for a group, which its commands follow.
  bool takes_job = false;
  bool is_local = false;  // It talks to no daemon.
};

}  // namespace npud
