// Turns request/'s tables into flags, and flags and config files into options.
#pragma once

#include "client/shell/command.h"
#include "common/request/config_file.h"
#include "npud/v1/npud.pb.h"

namespace npud {

// `defaults` replaces the table's own in the help.
std::vector<Flag> FlagsOf(const request::Table& table,
                          const request::OptionSet* defaults = nullptr);
absl::StatusOr<request::OptionSet> OptionsFromFlags(const Arguments& arguments,
                                                    const request::Table& table);

// Those of the trace and selector tables, and --config.
std::vector<Flag> TraceFlags(const request::OptionSet* defaults = nullptr);
// What --config holds, with the flags on top. Prints the file's warnings.
absl::StatusOr<request::ConfigFile> TraceFromFlags(const Arguments& arguments);
// Also validates it as the daemon will, so that a mistake is a usage error. `warnings` gets
// those that the daemon will find too.
absl::StatusOr<v1::StartCaptureRequest> RequestFromFlags(const Arguments& arguments,
                                                         Row* warnings = nullptr);

// For a command that takes --role, and no other flag that selects.
Flag RoleFlag();
v1::Selector RolesFromFlags(const Arguments& arguments);

}  // namespace npud
