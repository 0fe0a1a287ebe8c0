// What `npuctl run` was asked to do: its defaults, then any config file, then the flags.
#pragma once

#include <set>

#include "client/shell/command.h"
#include "common/request/tables.h"

namespace npud {

enum class RunMode { kLoop, kWhole, kFunction };

struct RunSettings {
  static RunSettings Defaults(RunMode mode);
  static absl::StatusOr<RunSettings> FromFlags(const Arguments& arguments);

  const char* ModeName() const;
  // Every option that has a value, by its flag's name.
  std::map<std::string, std::string> Listed() const;

  RunMode mode = RunMode::kLoop;
  bool uses_msprof = false;
  std::string function;
  request::OptionSet trace{request::TraceTable()};  // Its log_file is absolute.
  request::OptionSet schedule{request::ScheduleTable()};
  request::OptionSet selector{request::SelectorTable()};
  std::set<std::string> chosen;  // The options that the user set.
};

}  // namespace npud
