// The rules between the options of a request.
#pragma once

#include "common/request/tables.h"

namespace npud::request {

using Warnings = std::vector<std::string>;

// Whether a request may leave its length to the code that it surrounds.
enum class Length { kRequired, kOptional };

// Checks `options`, and leaves set only those that ask for something.
Expected<Warnings> NormalizeTrace(OptionSet& options, Length length = Length::kRequired);

// What a shim is told: the options that are set, and the defaults that it does not hold itself.
std::vector<std::pair<std::string, std::string>> ForJob(const OptionSet& options);

// Whether the profiler's level brings AI Core counters with it.
bool CountsAiCore(const OptionSet& options);

Expected<void> CheckMonitor(const OptionSet& options);

// The id of a capture or a rule. It becomes part of file names.
Expected<void> CheckId(std::string_view id);

// The flag of a trace option; for a name that is none, what it would be.
std::string FlagOf(const std::string& name);

// Sets the folder and the name from one path, as gputrace takes it.
Expected<void> SetTracePath(OptionSet& options, const std::string& path);

// The file that PyTorch writes for the trace name `name`.
std::string TraceNameFor(const std::string& name, int64_t pid);

// The first step that a capture can start at, from `least` on.
int64_t RoundUp(int64_t least, int64_t multiple);

}  // namespace npud::request
