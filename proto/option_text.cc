#include "proto/option_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <cmath>

#include "proto/text.h"

namespace npud {
namespace {

using google::protobuf::EnumValueDescriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

absl::Status Invalid(std::string_view text, const std::string& expected) {
  return absl::InvalidArgumentError(absl::StrCat("'", Printable(text), "' is not ", expected));
}

// "Level_none", "LevelNone" and "level-none" are one word.
std::string Fold(std::string_view text) {
  std::string word = absl::AsciiStrToLower(Trim(text));
  std::erase_if(word, [](char c) { return c == '_' || c == '-'; });
  return word;
}

absl::StatusOr<const EnumValueDescriptor*> ParseEnum(const FieldDescriptor& field,
                                                     std::string_view text) {
  for (int i = 0; i < field.enum_type()->value_count(); ++i) {
    const EnumValueDescriptor* value = field.enum_type()->value(i);
    if (Fold(value->name()) == Fold(text)) return value;
  }
  return Invalid(text, "one of " + AllowedValues(field));
}

absl::StatusOr<double> ParseDouble(const FieldDescriptor& field, std::string_view text) {
  if (field.name().ends_with("_s")) return ParseSeconds(text);
  if (field.name().ends_with("_mb")) return ParseMegabytes(text);
  double number = 0;
  if (absl::SimpleAtod(ToAbsl(text), &number) && std::isfinite(number)) return number;
  return Invalid(text, "a number");
}

absl::Status SetList(Message& message, const FieldDescriptor& field, std::string_view text) {
  const auto* reflection = message.GetReflection();
  reflection->ClearField(&message, &field);
  if (field.cpp_type() == FieldDescriptor::CPPTYPE_INT64) {
    const auto numbers = ParseRanges(text);
    if (!numbers.ok()) return numbers.status();
    for (const int64_t number : *numbers) reflection->AddInt64(&message, &field, number);
    return absl::OkStatus();
  }
  std::vector<std::string> items = SplitList(text);
  if (field.cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
    for (const std::string& item : items) reflection->AddString(&message, &field, item);
    return absl::OkStatus();
  }
  if (items.empty()) return Invalid(text, "a list of " + AllowedValues(field));
  for (const std::string& item : items) {
    const auto value = ParseEnum(field, item);
    if (!value.ok()) return value.status();
    reflection->AddEnum(&message, &field, *value);
  }
  return absl::OkStatus();
}

absl::Status SetSingle(Message& message, const FieldDescriptor& field, std::string_view text) {
  const auto* reflection = message.GetReflection();
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL: {
      const auto value = ParseBool(text);
      if (value.ok()) reflection->SetBool(&message, &field, *value);
      return value.status();
    }
    case FieldDescriptor::CPPTYPE_ENUM: {
      const auto value = ParseEnum(field, text);
      if (value.ok()) reflection->SetEnum(&message, &field, *value);
      return value.status();
    }
    case FieldDescriptor::CPPTYPE_DOUBLE: {
      const auto value = ParseDouble(field, text);
      if (value.ok()) reflection->SetDouble(&message, &field, *value);
      return value.status();
    }
    case FieldDescriptor::CPPTYPE_INT64: {
      int64_t value = 0;
      if (!absl::SimpleAtoi(ToAbsl(text), &value)) return Invalid(text, "a whole number");
      reflection->SetInt64(&message, &field, value);
      return absl::OkStatus();
    }
    default:
      reflection->SetString(&message, &field, std::string(text));
      return absl::OkStatus();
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

std::string FlagName(std::string_view field_name) {
  for (const std::string_view unit : {"_s", "_mb"}) {
    if (field_name.ends_with(unit)) field_name.remove_suffix(unit.size());
  }
  std::string flag = "--" + std::string(field_name);
  std::replace(flag.begin(), flag.end(), '_', '-');
  return flag;
}

absl::Status SetFromText(Message& message, const std::string& field_name, std::string_view text) {
  const FieldDescriptor* field = message.GetDescriptor()->FindFieldByName(field_name);
  absl::Status status = absl::InvalidArgumentError("there is no such option");
  if (ValidUtf8(text) != text) {
    status = Invalid(text, "UTF-8 text");
  } else if (field != nullptr) {
    status = (field->is_repeated() ? SetList : SetSingle)(message, *field, text);
  }
  if (status.ok()) return status;
  return absl::InvalidArgumentError(absl::StrCat(FlagName(field_name), ": ", status.message()));
}

std::vector<std::pair<std::string, std::string>> FieldsAsText(const Message& message) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const FieldDescriptor* field : fields) {
    if (!field->is_repeated()) {
      pairs.emplace_back(field->name(), ValueAsText(message, *field, -1));
      continue;
    }
    for (int i = 0; i < message.GetReflection()->FieldSize(message, field); ++i) {
      pairs.emplace_back(field->name(), ValueAsText(message, *field, i));
    }
  }
  return pairs;
}

std::string AllowedValues(const FieldDescriptor& field) {
  std::string values;
  for (int i = 0; field.enum_type() != nullptr && i < field.enum_type()->value_count(); ++i) {
    absl::StrAppend(&values, i == 0 ? "" : ", ", field.enum_type()->value(i)->name());
  }
  return values;
}

}  // namespace npud
