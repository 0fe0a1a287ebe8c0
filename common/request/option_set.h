// Options and their values as text. Flags, dyno's configs, config files, Python's keywords and gRPC
// all pass through here, so each is read and checked in one way. It links no library, because the
// shim uses it too.
#pragma once

#include <map>

#include "common/base/text.h"

namespace npud::request {

enum class Kind {
  kSwitch,
  kBool,  // Like a switch, but its flag takes a value.
  kInteger,
  kNumber,
  kSeconds,
  kMegabytes,
  kText,
  kTextList,
  kChoice,
  kChoiceList,
  kRanges,
};

struct Option {
  const char* name;  // Also its field's name in npud.proto.
  Kind kind;
  const char* group;
  const char* help;
  const char* fallback = "";  // The default. Empty means none, or off.
  double least = 0;
  double most = 0;
  const char* choices = "";  // "a, b, c".

  // "--storage-limit" for storage_limit_mb: a flag that takes a unit has none in its name.
  std::string flag() const;
};

using Table = std::vector<Option>;

// `name` may be the option's or its flag's, in any letter case. Null if there is none.
const Option* Find(const Table& table, std::string_view name);

class OptionSet {
 public:
  using Values = std::map<std::string, std::vector<std::string>>;

  // `table` outlives the set.
  explicit OptionSet(const Table& table) : table_(&table) {}

  // Reads `text` as a user would type it.
  Expected<void> Set(std::string_view name, std::string_view text);
  // Sets what `other` has set.
  void Override(const OptionSet& other);
  void Erase(const std::string& name) { values_.erase(name); }

  bool Has(const std::string& name) const { return values_.count(name) != 0; }
  // The value or else the default; a list is joined with commas.
  std::string Text(const std::string& name) const;
  bool IsOn(const std::string& name) const { return Text(name) == "true"; }
  // 0 without a value and a default.
  double Number(const std::string& name) const;
  int64_t Integer(const std::string& name) const;

  const Table& table() const { return *table_; }
  // In canonical form: one string for each item of a list, and one for a set of ranges.
  const Values& values() const { return values_; }

 private:
  const Table* table_;
  Values values_;
};

}  // namespace npud::request
