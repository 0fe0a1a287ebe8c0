// This process's surroundings, and running other programs, never through a shell.
#pragma once

#include <sys/types.h>
#include <sys/utsname.h>

#include <chrono>
#include <map>

#include "common/api/status.h"

namespace npud {

// Changes to this process's environment. An empty value removes the variable.
using Environment = std::map<std::string, std::string>;

// The variable's value, or "".
std::string GetEnv(const std::string& name);
utsname Uname();
// The path of a program on PATH, or "".
std::string FindProgram(const std::string& name);
// The interpreter that the user's shell would start.
std::string DefaultPython();

// Safe in a signal handler. On failure, errno says why.
bool WriteAll(int file, std::string_view bytes);

// With `out` and `error` negative, the program shares this one's input and output.
absl::StatusOr<pid_t> Spawn(const std::vector<std::string>& words, const Environment& changes,
                            int out = -1, int error = -1);

struct ProgramResult {
  int code = 0;  // 128 plus the number of a signal.
  std::string out;
  std::string error;

  // The last line that it wrote, which is usually why it failed.
  std::string LastLine() const;
};

// Kills a program that outlasts `limit`.
absl::StatusOr<ProgramResult> RunProgram(const std::vector<std::string>& words,
                                         std::chrono::seconds limit,
                                         const Environment& changes = {});

}  // namespace npud
