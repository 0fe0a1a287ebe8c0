// Amounts, lists and frames as people read them.
#pragma once

#include <cstdint>
#include <string>

namespace npud {

std::string FormatBytes(int64_t bytes);
std::string FormatSeconds(double seconds);

// "1 rank", "2 ranks".
std::string Counted(int64_t count, const std::string& noun);

// Cut short, for a cell that lists ranks or hosts.
std::string TruncateList(const std::string& list);

// For comparing a stack's frame across hosts, since launchers often give each host a copy of the
// code in a folder of its own.
std::string WithoutFolder(const std::string& frame);

}  // namespace npud
