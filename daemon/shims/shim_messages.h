// Turns what a shim says into the core's terms. A shim is another user's code, so all is bounded.
#pragma once

#include "daemon/core/coordinator.h"
#include "ipc/protocol.h"

namespace npud {

// Valid UTF-8, cut to a name's length or to a path's.
std::string BoundedName(const std::string& name);
std::string BoundedText(const std::string& text);

ProcessFacts ToFacts(const ipc::Facts& facts);
// Nothing if its state is unknown.
std::optional<RankReport> ToReport(const ipc::Report& report);
void ReadStacks(const ipc::Stacks& answer, StackReader::Stacks& stacks);

ipc::Arm ToArm(const ArmOrder& order);

}  // namespace npud
