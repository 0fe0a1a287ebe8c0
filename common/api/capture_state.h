// What the states of a capture's ranks add up to. Daemon and client share these definitions.
#pragma once

#include <absl/status/status.h>

#include <optional>
#include <string>

#include "npud/v1/npud.pb.h"

namespace npud {

// The lower-case name that users and shims see.
std::string StateName(v1::State state);
std::optional<v1::State> ParseState(const std::string& name);

bool IsFinal(v1::State state);
// Pending or armed.
bool IsWaiting(v1::State state);
// Finishing or final.
bool IsPastRecording(v1::State state);
// Failed, refused or cancelled.
bool EndedWithoutData(v1::State state);
// Final, or never to be heard of again.
bool IsOver(const v1::RankResult& rank);

// Fails if the rank's trace is one file on this host, and no longer has the size that was reported.
absl::Status CheckNotReplaced(const v1::RankResult& rank);

// The least advanced state while any rank is in progress. After that, the state that all ranks
// share; else PARTIAL if any has data; else FAILED.
v1::State OverallState(const v1::Capture& capture);

// No rank is armed or running.
bool HasStopped(const v1::Capture& capture);

// Waiting longer is pointless: every rank is over, stuck, or parsing under --async-mode.
bool IsSettled(const v1::Capture& capture);

}  // namespace npud
