// npuctl's side of shim/python/npushim/_own/run.py: a folder in which each process of the job
// keeps a file that says what it has captured.
#pragma once

#include "client/capture/outcome.h"
#include "client/run/settings.h"
#include "client/shell/program.h"

namespace npud {

class RunResults {
 public:
  explicit RunResults(const RunSettings& settings);
  RunResults(const RunResults&) = delete;
  ~RunResults();

  bool ok() const { return !folder_.empty(); }
  Environment ForJob() const;
  // Once the job has ended.
  Outcome Collect(int job_exit_code) const;

 private:
  std::string WhyNothing(int64_t processes, int64_t most_steps) const;

  const RunSettings& settings_;
  const std::string id_;
  std::string folder_;
};

// The outcome of a run on this host. `why_nothing` is the error if `capture` has no ranks.
Outcome LocalOutcome(v1::Capture capture, const v1::Selector& selector,
                     const std::string& why_nothing);

}  // namespace npud
