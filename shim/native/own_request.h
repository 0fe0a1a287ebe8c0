// Requests that the job makes of itself: from npuctl run, npushim.profile and the config file.
//
// Each answer has "error"; or "option.NAME" fields as in an arm message, any "rank" and "warning"
// fields, and what its function adds.
#pragma once

#include "ipc/message.h"

namespace npud::shim {

// `typed` holds trace and schedule options, and rank_list. The answer adds "first", "period" and
// "count", as in request::Schedule.
ipc::Message ReadOptions(const ipc::Message& typed);

// `entries` is a flattened config file. The answer adds "off" if the file asks for no capture, and
// "at_launch" if its dialect means that content found at launch applies.
ipc::Message ReadConfigEntries(const ipc::Message& entries, bool is_mindspore);

}  // namespace npud::shim
