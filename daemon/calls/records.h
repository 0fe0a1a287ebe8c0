#pragma once

#include "daemon/calls/core_client.h"

namespace npud {

// Serves GetRecords. The copying is done on the calling thread, and not on the loop.
absl::StatusOr<v1::RecordList> CollectRecords(CoreClient& core, const Caller& caller,
                                              v1::GetRecordsRequest request);

}  // namespace npud
