// Runs the user's job in the foreground, as their shell would have.
#pragma once

#include "client/base/program.h"
#include "client/shell/command.h"

namespace npud {

// Puts the interpreter before a .py or .sh file that cannot start by itself.
absl::StatusOr<std::vector<std::string>> CommandFor(std::vector<std::string> words);

struct JobEnd {
  int code = 0;  // As a shell gives it.
  int signal = 0;
};

// Passes on the signals that are sent to npuctl. Those of the terminal reach the job by themselves.
absl::StatusOr<JobEnd> RunJob(const std::vector<std::string>& words, const Environment& changes);
// Dies of the signal that the job died of; else returns its code.
ExitCode ExitLike(const JobEnd& end);

// Whether files could be written at or below `folder`. It makes nothing.
absl::Status CheckWritable(const std::string& folder);
// The folder itself, or else the nearest one above it that exists.
std::string NearestExisting(const std::string& folder);

}  // namespace npud
