// Keeps a client's memory in line with the number of hosts.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "npud/v1/npud.pb.h"

namespace npud {

// Each host's reply repeats the roster's entries for 32 of its neighbours. This leaves each entry
// in only one of a set of replies, so the set still has them all.
class RosterFilter {
 public:
  // `reply` is the latest of the host at `index`.
  void DropRepeats(size_t index, v1::Capture& reply);
  void DropRepeats(size_t index, v1::CaptureList& reply);
  void DropRepeats(size_t index, v1::FileList& reply);
  // Other replies have no roster.
  void DropRepeats(size_t, google::protobuf::Message&) {}

 private:
  // By the hashes of a request and of an entry: the host whose reply keeps it.
  absl::flat_hash_map<std::pair<size_t, size_t>, size_t> keepers_;
};

}  // namespace npud
