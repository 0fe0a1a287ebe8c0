#include "common/api/option_text.h"

#include <google/protobuf/text_format.h>

namespace npud {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// `text` is canonical, so it parses.
void StoreItem(Message& message, const FieldDescriptor& field, const std::string& text) {
  const auto* reflection = message.GetReflection();
  if (field.cpp_type() != FieldDescriptor::CPPTYPE_STRING) {
    google::protobuf::TextFormat::ParseFieldValueFromString(text, &field, &message);
  } else if (field.is_repeated()) {
    reflection->AddString(&message, &field, text);
  } else {
    reflection->SetString(&message, &field, text);
  }
}

// `index` is -1 for a field that does not repeat.
std::string ValueAsText(const Message& message, const FieldDescriptor& field, int index) {
  const auto* reflection = message.GetReflection();
  if (field.cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
    return index < 0 ? reflection->GetString(message, &field)
                     : reflection->GetRepeatedString(message, &field, index);
  }
  std::string text;
  google::protobuf::TextFormat::PrintFieldValueToString(message, &field, index, &text);
  return text;
}

}  // namespace

absl::StatusOr<request::OptionSet> ToOptionSet(const Message& message,
                                               const request::Table& table) {
  const auto* reflection = message.GetReflection();
  request::OptionSet options(table);
  for (const request::Option& option : table) {
    const FieldDescriptor& field = *message.GetDescriptor()->FindFieldByName(option.name);
    std::vector<std::string> items;
    if (field.is_repeated()) {
      for (int i = 0; i < reflection->FieldSize(message, &field); ++i) {
        items.push_back(ValueAsText(message, field, i));
      }
    } else if (reflection->HasField(message, &field)) {
      items.push_back(ValueAsText(message, field, -1));
    }
    if (items.empty()) continue;
    if (auto set = SetOption(options, option.name, Join(items, ",")); !set.ok()) return set;
  }
  return options;
}

void Store(const request::OptionSet& options, Message& message) {
  const auto* reflection = message.GetReflection();
  for (const request::Option& option : options.table()) {
    const FieldDescriptor& field = *message.GetDescriptor()->FindFieldByName(option.name);
    reflection->ClearField(&message, &field);
    if (!options.Has(option.name)) continue;
    if (option.kind == request::Kind::kRanges) {
      const auto numbers = ParseRanges(options.Text(option.name));
      for (const int64_t number : *numbers) reflection->AddInt64(&message, &field, number);
      continue;
    }
    for (const std::string& item : options.values().at(option.name))
      StoreItem(message, field, item);
  }
}

absl::Status SetOption(request::OptionSet& options, const std::string& name,
                       const std::string& text) {
  return ToStatus(options.Set(name, text), request::Find(options.table(), name)->flag());
}

}  // namespace npud
