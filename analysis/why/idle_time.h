// Takes the time in which ranks waited for work out of their records.
#pragma once

#include <vector>

#include "npud/v1/npud.pb.h"

namespace npud::why {

// Of ranks that are peers. Only what all of them waited is taken out: a rank that begins a step
// after its peers is late, and not idle. The result is empty if no rank is ever idle.
std::vector<v1::Record> WithoutIdleTime(const std::vector<const v1::Record*>& records);

}  // namespace npud::why
