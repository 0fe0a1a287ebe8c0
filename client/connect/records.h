// The records of every host's ranks, as one list.
#pragma once

#include "client/connect/fleet.h"

namespace npud {

using RecordReplies = std::vector<HostReply<v1::RecordList>>;

// Points into `replies`, and gives each record its host's name as the user wrote it. A daemon that
// was asked under two names counts once.
std::vector<const v1::Record*> JoinRecords(RecordReplies& replies);

}  // namespace npud
