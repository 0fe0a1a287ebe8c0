// What can be learnt of a job without a shim, and done for it, from outside. All of it may block.
// A daemon that runs as root touches files only with the rights of the job's user.
#pragma once

#include <sys/socket.h>

#include "common/api/status.h"
#include "common/base/unique_fd.h"
#include "daemon/core/process.h"

namespace npud {

// From the command line and the environment, as far as they can be read.
ProcessFacts ReadFactsFromProc(pid_t pid);

// Where PyTorch is to write a trace.
struct TraceLocation {
  ucred job{};
  std::string folder;  // Absolute, as the job sees it.
  std::string file;
  std::shared_ptr<UniqueFd> directory;  // Null if npud cannot look into it.
  int64_t older_file_ns = -1;           // When a file that was already there last changed.
};

// Makes the folder where it can, since PyTorch does not. Refuses one that a link leads out of the
// roots, as far as npud can see.
absl::StatusOr<TraceLocation> PrepareTraceLocation(const ucred& job, const std::string& folder,
                                                   const std::string& file,
                                                   std::vector<std::string> output_roots);
// Where PyTorch 2.14 writes instead, if it does not accept the folder. `own_pid` is the pid that
// the job sees.
TraceLocation DefaultTraceLocation(const ucred& job, int64_t own_pid);
// Nothing until the job has written the trace in one of the two; then its state, size and any
// error.
std::optional<v1::RankResult> LookForTrace(const TraceLocation& asked,
                                           const TraceLocation& fallback);

}  // namespace npud
