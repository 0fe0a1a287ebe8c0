// profiler_config.json in MindSpore's and torch_npu's dialects, and MS_PROFILER_OPTIONS.
#pragma once

#include "common/request/trace.h"

namespace npud::request {

inline constexpr size_t kMaxConfigBytes = 1 << 20;

// Decoded text as JSON, with TRUE or None read as meant and last commas dropped. Strings stay as
// they are.
std::string TidyConfigText(const std::string& text);

// A JSON object, flattened by whoever parsed it: a nested key is "outer.inner", a list is its
// items joined with commas, and null is left out.
using ConfigEntries = std::vector<std::pair<std::string, std::string>>;

enum class Dialect { kTorchNpu, kMindSpore, kWholeRun };

struct ConfigFile {
  Dialect dialect = Dialect::kTorchNpu;
  // Why it asks for no capture, if so. Its other options are read all the same.
  std::optional<std::string> why_off;
  OptionSet trace{TraceTable()};  // With npud's step numbers; not yet normalized.
  OptionSet selector{SelectorTable()};
  Warnings warnings;
};

// `fallback` is the dialect of a file whose keys both have. An error names the key.
Expected<ConfigFile> ReadConfig(const ConfigEntries& entries, Dialect fallback);

}  // namespace npud::request
