// Amounts as people read them.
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

}  // namespace npud
