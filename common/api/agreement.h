// Chooses one start step for all the ranks of a job, with no clock that hosts have to share.
//
// Ranks are armed and held, and say how far they are and how fast they go. They are then released
// with a step that all should still be able to reach. A rank that has passed it stays held, and the
// next round moves them all to a later step; one that had begun throws its recording away.
#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "npud/v1/npud.pb.h"

namespace npud {

// After this many tries, ranks that are still held start at their own next step.
inline constexpr int kMaxAgreementRounds = 6;

// Whether the ranks are to choose their start, and so have to agree on it.
bool NeedsAgreement(const v1::TraceOptions& options);

// The next release for `capture`, which holds the ranks of every host; nothing once none is held.
// `round_trip_s` is how long it took to hear from all of them.
std::optional<v1::ReleaseRequest> NextRelease(const v1::Capture& capture, double round_trip_s);

// Runs the rounds. `capture` is the answer to a request made at `asked_at`, and `release` returns
// the capture as it is after each.
void Agree(v1::Capture capture, std::chrono::steady_clock::time_point asked_at,
           const std::function<v1::Capture(const v1::ReleaseRequest&)>& release);

}  // namespace npud
