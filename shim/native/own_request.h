// Requests that the job makes of itself: from npuctl run, npushim.profile and the config file.
#pragma once

#include "common/request/schedule.h"
#include "ipc/protocol.h"

namespace npud::shim {

struct OwnRequest {
  ipc::Options options;
  ipc::Strings warnings;
  ipc::Strings ranks;  // Empty for all of them.
  request::Schedule schedule;
  bool is_off = false;     // The config file asks for no capture.
  bool at_launch = false;  // Its dialect means that content found at launch applies.

  void Fields(auto visit) {
    visit("option", options);
    visit("warning", warnings);
    visit("rank", ranks);
    visit("first", schedule.first);
    visit("period", schedule.period);
    visit("count", schedule.count);
    visit("is_off", is_off);
    visit("at_launch", at_launch);
  }
};

// `typed` holds trace and schedule options, and rank_list.
Expected<OwnRequest> ReadOptions(const ipc::Options& typed);

// `entries` is a flattened config file.
Expected<OwnRequest> ReadConfigEntries(const ipc::Options& entries, bool is_mindspore);

}  // namespace npud::shim
