// Writing to the terminal. Text from a daemon or a job is made printable on its way out.
#pragma once

#include <cstdio>
#include <utility>

#include "client/connect/fleet.h"
#include "client/shell/command.h"

namespace npud {

inline constexpr char kNoJobs[] =
    "No jobs yet. Start one with NPUD_ENABLE=1, in a Python that has npushim.";

// Whether it is a terminal that can redraw.
bool IsTerminal(FILE* out);
// Flushes stdout. A command whose output was lost, as on a full disk, has not succeeded.
ExitCode FinishOutput(ExitCode code);

void PrintLine(const std::string& text);
void PrintJson(const Json& json);

// One line on stderr, after "npuctl: ".
void PrintNotice(const std::string& text);
inline void PrintWarning(const std::string& text) { PrintNotice("warning: " + text); }

// Reports an error on stderr, and as an object under --json. Returns `code`.
ExitCode Fail(const Arguments& arguments, ExitCode code, const std::string& error);

// Prints `json` under --json, and else `lines`.
void PrintResult(const Arguments& arguments, const Json& json, const Row& lines);
// The same for the answers of `host_count` hosts, with their errors. `if_empty` is printed if there
// are neither lines nor errors. Returns the exit code that the errors alone call for.
ExitCode PrintResult(const Arguments& arguments, Json json, Row lines,
                     const std::vector<HostError>& errors, size_t host_count,
                     const char* if_empty = nullptr);
void PrintErrors(const std::vector<HostError>& errors);

// The first row is the heading. A column that is empty in all other rows is left out, and a heading
// alone gives no lines.
void PrintTable(const std::vector<Row>& rows);
Row FormatTable(const std::vector<Row>& rows);
// The items of each row of a table. Past `most_unfolded`, those with the same key share one.
template <typename Items, typename KeyOf>
auto FoldRows(const Items& items, size_t most_unfolded, KeyOf key_of) {
  std::vector<std::vector<const typename Items::value_type*>> groups;
  std::map<Row, size_t> group_of_key;
  for (const auto& item : items) {
    size_t group = groups.size();
    if (std::cmp_greater(items.size(), most_unfolded)) {
      group = group_of_key.try_emplace(key_of(item), group).first->second;
    }
    if (group == groups.size()) groups.emplace_back();
    groups[group].push_back(&item);
  }
  return groups;
}
// The first `width` characters.
std::string CutToWidth(const std::string& text, size_t width);

}  // namespace npud
