// Copies a job's record out of shared memory. The job may write anything there, at any moment.
#pragma once

#include "daemon/core/process.h"

namespace npud {

// Fills in all but the process, the ending and the collectives; or the error. Of the request it
// uses `last_s` and `max_spans`. `now` is when the rank ended, if it has. Any thread may call
// these.
void ReadRecord(int memory, const v1::GetRecordsRequest& request, Time now, v1::Record& record);

// What Python has said of its exit: `orderly`, and any exception.
v1::Record::Ending ReadExit(int memory);

// Whether the stepping thread has waited in one place for seconds, without the GIL.
bool SeemsToHang(int memory);

}  // namespace npud
