#include "client/connect/roster_filter.h"

namespace npud {

void RosterFilter::DropRepeats(size_t index, v1::Capture& reply) {
  if (reply.roster().hosts().empty()) return;
  const std::hash<std::string> hash;
  // A reply about another request is set aside later, and must not take an entry with it.
  const size_t request = hash(reply.id() + reply.requester() + reply.options().SerializeAsString());
  google::protobuf::RepeatedPtrField<v1::Roster::Host> kept;
  for (v1::Roster::Host& host : *reply.mutable_roster()->mutable_hosts()) {
    const auto keeper = keepers_.try_emplace({request, hash(host.SerializeAsString())}, index);
    if (keeper.first->second == index) kept.Add(std::move(host));
  }
  reply.mutable_roster()->mutable_hosts()->Swap(&kept);
}

void RosterFilter::DropRepeats(size_t index, v1::CaptureList& reply) {
  for (v1::Capture& capture : *reply.mutable_captures()) DropRepeats(index, capture);
}

void RosterFilter::DropRepeats(size_t index, v1::FileList& reply) {
  if (reply.has_capture()) DropRepeats(index, *reply.mutable_capture());
}

}  // namespace npud
