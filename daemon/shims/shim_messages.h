// Turns what a shim says into the core's terms. A shim is another user's code, so all is bounded.
#pragma once

#include "daemon/core/coordinator.h"
#include "ipc/message.h"

namespace npud {

// Valid UTF-8, cut to a name's length or to a path's.
std::string NameIn(const ipc::Message& message, const char* key);
std::string TextIn(const ipc::Message& message, const char* key);

ProcessFacts ToFacts(const ipc::Message& message);
// Nothing if its state is unknown.
std::optional<RankReport> ToReport(const ipc::Message& message);
void ReadStacks(const ipc::Message& message, StackReader::Stacks& stacks);

ipc::Message ToMessage(const ArmOrder& order);

}  // namespace npud
