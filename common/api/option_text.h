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

// As OptionSet::Set. An error names the flag.
absl::Status SetOption(request::OptionSet& options, const std::string& name,
                       const std::string& text);

}  // namespace npud
