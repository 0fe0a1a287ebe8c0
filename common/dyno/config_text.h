// The KEY=VALUE text that dyno sends, and that PyTorch and msMonitor's plugin read.
#pragma once

#include "common/dyno/frame.h"
#include "common/request/option_set.h"
#include "npud/v1/npud.pb.h"

namespace npud::dyno {

// What a setKinetOnDemandRequest means. It is not validated yet, beyond each value's form.
struct Request {
  std::optional<v1::MonitorOptions> monitor;  // Then `trace` is not used.
  v1::StartCaptureRequest trace;
  std::vector<std::string> warnings;
};

absl::StatusOr<Request> ReadCall(const Call& call);

struct Config {
  std::string text;
  std::vector<std::string> warnings;  // For the options that its reader lacks.
};

// These take normalized options. They fail for what the reader cannot do, and for a value that the
// text cannot carry.
absl::StatusOr<Config> ForKineto(const request::OptionSet& options);
// `known_step` is the last step that the job has reported, or -1.
absl::StatusOr<Config> ForTorchNpu(const request::OptionSet& options, const v1::Selector& selector,
                                   int64_t known_step = -1);
absl::StatusOr<Config> ForMonitor(const request::OptionSet& options);

}  // namespace npud::dyno
