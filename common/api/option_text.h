// Converts between the fields of a message and an OptionSet, by reflection, so that a new option
// needs no code here.
#pragma once

#include <google/protobuf/message.h>

#include "common/api/status.h"
#include "common/request/trace.h"

namespace npud {

// Reads the fields that `table` lists. An error names the flag and the right values.
absl::StatusOr<request::OptionSet> ToOptionSet(const google::protobuf::Message& message,
                                               const request::Table& table);

// Makes the fields that the set's table lists equal to the set.
void Store(const request::OptionSet& options, google::protobuf::Message& message);

// The name and text of each field that is set. A repeated field gives one pair an item.
std::vector<std::pair<std::string, std::string>> FieldsAsText(
    const google::protobuf::Message& message);

}  // namespace npud
