#include "common/request/option_set.h"

#include <algorithm>

namespace npud::request {
namespace {

using Items = std::vector<std::string>;

Expected<Items> InRange(const Option& option, double number, std::string text) {
  if (number >= option.least && number <= option.most) return Items{std::move(text)};
  return Problem{"it must be from " + FormatNumber(option.least) + " to " +
                 FormatNumber(option.most) + ", not " + text};
}

Expected<Items> ReadQuantity(const Option& option, const Expected<double>& number) {
  if (!number.ok()) return number.problem();
  return InRange(option, *number, FormatNumber(*number));
}

// In the table's order, without repeats.
Expected<Items> ReadChoices(const Option& option, std::string_view text) {
  const Items choices = SplitList(option.choices);
  Items typed = option.kind == Kind::kChoice ? Items{std::string(text)} : SplitList(text);
  if (typed.empty()) return IsNot(text, std::string("a list of ") + option.choices);
  for (std::string& word : typed) {
    const auto choice = ParseChoice(word, choices);
    if (!choice.ok()) return choice.problem();
    word = *choice;
  }
  Items chosen;
  std::copy_if(choices.begin(), choices.end(), std::back_inserter(chosen),
               [&](const auto& choice) { return std::count(typed.begin(), typed.end(), choice); });
  return chosen;
}

Expected<Items> Read(const Option& option, std::string_view text) {
  if (ValidUtf8(text) != text || text.find('\0') != std::string_view::npos) {
    return IsNot(text, "UTF-8 text with no NUL byte");
  }
  switch (option.kind) {
    case Kind::kSwitch:
    case Kind::kBool: {
      const Expected<bool> on = ParseBool(text);
      if (!on.ok()) return on.problem();
      return Items{*on ? "true" : "false"};
    }
    case Kind::kInteger: {
      const Expected<int64_t> number = ParseInteger(text);
      if (!number.ok()) return number.problem();
      return InRange(option, static_cast<double>(*number), std::to_string(*number));
    }
    case Kind::kNumber:
      return ReadQuantity(option, ParseNumber(text));
    case Kind::kSeconds:
      return ReadQuantity(option, ParseSeconds(text));
    case Kind::kMegabytes:
      return ReadQuantity(option, ParseMegabytes(text));
    case Kind::kChoice:
    case Kind::kChoiceList:
      return ReadChoices(option, text);
    case Kind::kRanges: {
      const auto numbers = ParseRanges(text);
      if (!numbers.ok()) return numbers.problem();
      return Items{FormatRanges(*numbers)};
    }
    case Kind::kText:
    case Kind::kTextList:
      break;
  }
  const auto bytes = static_cast<double>(text.size());
  if (bytes < option.least || bytes > option.most) {
    return Problem{"its length must be " + FormatNumber(option.least) + " to " +
                   FormatNumber(option.most) + " bytes, not " + FormatNumber(bytes)};
  }
  return option.kind == Kind::kText ? Items{std::string(text)} : SplitList(text);
}

}  // namespace

std::string Option::flag() const {
  std::string text = std::string("--") + name;
  if (kind == Kind::kSeconds || kind == Kind::kMegabytes) text.resize(text.rfind('_'));
  std::replace(text.begin(), text.end(), '_', '-');
  return text;
}

const Option* Find(const Table& table, std::string_view name) {
  for (const Option& option : table) {
    if (name == option.name) return &option;
  }
  const std::string word = FoldWord(name);
  for (const Option& option : table) {
    if (word == FoldWord(option.name) || word == FoldWord(option.flag())) return &option;
  }
  return nullptr;
}

Expected<void> OptionSet::Set(std::string_view name, std::string_view text) {
  const Option* option = Find(*table_, name);
  if (option == nullptr) return Problem{"there is no such option"};
  Expected<Items> items = Read(*option, text);
  if (!items.ok()) return items.problem();
  values_[option->name] = std::move(*items);
  if (values_[option->name].empty()) Erase(option->name);
  return {};
}

void OptionSet::Override(const OptionSet& other) {
  for (const auto& [name, items] : other.values_) values_[name] = items;
}

std::string OptionSet::Text(const std::string& name) const {
  if (const auto found = values_.find(name); found != values_.end())
    return Join(found->second, ",");
  const Option* option = Find(*table_, name);
  return option != nullptr ? option->fallback : "";
}

double OptionSet::Number(const std::string& name) const {
  const Expected<double> number = ParseNumber(Text(name));
  return number.ok() ? *number : 0;
}

int64_t OptionSet::Integer(const std::string& name) const {
  const Expected<int64_t> number = ParseInteger(Text(name));
  return number.ok() ? *number : 0;
}

}  // namespace npud::request
