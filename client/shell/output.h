// Writing to the terminal. Text from a daemon or a job is made printable on its way out.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "client/shell/command.h"

namespace npud {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

inline constexpr char kNoJobs[] =
    "No jobs. Start one with NPUD_ENABLE=1, in a Python that has npushim.";

void PrintLine(const std::string& text);
void PrintJson(const Json& json);

// One line on stderr, after "npuctl: ".
void PrintNotice(const std::string& text);

// Reports an error on stderr, and as an object under --json. Returns `code`.
ExitCode Fail(const Arguments& arguments, ExitCode code, const std::string& error);

// The first row is the heading. A column that is empty in all other rows is left out.
void PrintTable(const std::vector<Row>& rows);
Row FormatTable(const std::vector<Row>& rows);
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
