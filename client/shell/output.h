// Writing to the terminal. Text from a daemon or a job is made printable on its way out.
#pragma once

#include <cstdint>
#include <cstdio>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "client/shell/command.h"

namespace npud {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

inline constexpr char kNoJobs[] =
    "No jobs yet. Start one with NPUD_ENABLE=1, in a Python that has npushim.";

template <typename T>
Json OrNull(bool present, const T& value) {
  return present ? Json(value) : Json();
}
inline Json TextOrNull(const std::string& text) { return OrNull(!text.empty(), text); }

// Whether it is a terminal that can redraw.
bool IsTerminal(FILE* out);
// Flushes stdout. A command whose output was lost, as on a full disk, has not succeeded.
ExitCode FinishOutput(ExitCode code);

void PrintLine(const std::string& text);
void PrintJson(const Json& json);

// One line on stderr, after "npuctl: ".
void PrintNotice(const std::string& text);

// Reports an error on stderr, and as an object under --json. Returns `code`.
ExitCode Fail(const Arguments& arguments, ExitCode code, const std::string& error);

// The first row is the heading. A column that is empty in all other rows is left out.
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

std::string FormatBytes(int64_t bytes);
std::string FormatSeconds(double seconds);

// "1 rank", "2 ranks".
std::string Counted(int64_t count, const std::string& noun);

// Cut short, for a cell that lists ranks or hosts.
std::string Clipped(const std::string& list);
// Safe to paste into a shell.
std::string ShellQuote(const std::string& word);

}  // namespace npud
