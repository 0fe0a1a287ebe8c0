// What a command is: its flags, its help, and a function.
#pragma once

#include <functional>
#include <map>

#include "client/base/format.h"

namespace npud {

enum ExitCode : int {
  kSucceeded = 0,
  kFailed = 1,
  kUsage = 2,
  kPartial = 3,
  kUnreachable = 4,
  kInterrupted = 130,
};

// npuctl prints an error, and exits with kUsage for INVALID_ARGUMENT, with kUnreachable for
// UNAVAILABLE, and else with kFailed.
using CommandResult = absl::StatusOr<ExitCode>;

// The heading of the flags that may also stand before a command.
inline constexpr char kCommonGroup[] = "Connection and output";

struct Flag {
  std::string name;        // "--iterations". Without dashes, the positional argument, listed first.
  std::string value_name;  // Empty for a switch.
  std::string help;
  std::string group = "Options";
  std::string alias;          // With one dash, as msprof-analyze has them.
  std::string optional_with;  // A flag with which this positional argument is not needed.
};

inline std::vector<Flag> operator+(std::vector<Flag> flags, const std::vector<Flag>& more) {
  flags.insert(flags.end(), more.begin(), more.end());
  return flags;
}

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
  absl::StatusOr<std::string> Choice(const std::string& flag, const Row& choices) const {
    const auto choice = ParseChoice(Get(flag, choices.front()), choices);
    if (choice.ok()) return *choice;
    return Invalid(choice.error(), flag);
  }
  // A number from 1 to `most`, or `fallback` if the flag was not given.
  absl::StatusOr<int> Count(const std::string& flag, int fallback, int most) const {
    if (!Has(flag)) return fallback;
    const auto count = ParseInteger(Get(flag));
    if (count.ok() && *count >= 1 && *count <= most) return static_cast<int>(*count);
    return Invalid(flag + " must be from 1 to " + std::to_string(most));
  }
  bool json() const { return IsOn("--json"); }
};

struct Command {
  using Function = std::function<CommandResult(const Arguments&)>;

  std::string name;  // "status", or "certs init".
  std::string summary;
  std::vector<Flag> flags;
  std::string examples;
  Function run;  // Null for a group, which its commands follow.
  bool takes_job = false;
  bool is_local = false;  // It talks to no daemon.
};

}  // namespace npud
