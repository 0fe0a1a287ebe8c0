// Converts between the fields of a request and their text, by reflection, so that a new option in
// the schema needs no code here.
#pragma once

#include <absl/status/status.h>
#include <google/protobuf/message.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace npud {

// "--storage-limit" for the field "storage_limit_mb".
std::string FlagName(std::string_view field_name);

// Sets a field from text as a user would type it. An error names the flag and the right values.
absl::Status SetFromText(google::protobuf::Message& message, const std::string& field_name,
                         std::string_view text);

// The name and canonical text of each field that is set. A repeated field gives one pair an item.
std::vector<std::pair<std::string, std::string>> FieldsAsText(
    const google::protobuf::Message& message);

// The values of an enum field, as "a, b, c"; empty for other fields.
std::string AllowedValues(const google::protobuf::FieldDescriptor& field);

}  // namespace npud
