#include "common/dyno/gflags_syntax.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/base/text_file.h"

namespace npud {
namespace {

using Words = std::vector<std::string>;

constexpr size_t kMaxFlagFileBytes = 1 << 16;
constexpr int kMaxFlagFiles = 16;

// Of dynolog's hardware monitors, its metric sinks and its log library.
constexpr std::string_view kDynologPrefixes[] = {"enable-",
                                                 "use-",
                                                 "dcgm-",
                                                 "kernel-monitor-",
                                                 "perf-",
                                                 "tpu-",
                                                 "otlp-",
                                                 "otel-",
                                                 "fbrelay-",
                                                 "prometheus-",
                                                 "scribe-",
                                                 "pod-resources-",
                                                 "category-id",
                                                 "ods-",
                                                 "filter-nic",
                                                 "allow-interface",
                                                 "access-token",
                                                 "certificate-path",
                                                 "log",
                                                 "alsologto",
                                                 "minloglevel",
                                                 "stderrthreshold",
                                                 "vmodule",
                                                 "max-log-size",
                                                 "colorlogto",
                                                 "undefok",
                                                 "env-attribution-",
                                                 "max-keep-",
                                                 "update-interval-"};

bool IsDynologs(const std::string& name) {
  return name == "v" ||
         std::any_of(std::begin(kDynologPrefixes), std::end(kDynologPrefixes),
                     [&](std::string_view prefix) { return name.starts_with(prefix); });
}

std::string Unquoted(const std::string& text) {
  const bool quoted =
      text.size() >= 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'');
  return quoted ? text.substr(1, text.size() - 2) : text;
}

Expected<Words> ReadFlagFile(const std::string& path) {
  const auto text = ReadTextFile(path, kMaxFlagFileBytes);
  if (!text.ok()) return Problem{"--flagfile: " + text.error()};
  Words words;
  for (const auto& [number, line] : MeaningfulLines(*text)) {
    if (line[0] != '-') {
      return Problem{path + ", line " + std::to_string(number) + ": " +
                     IsNot(line, "a flag; write --name=value").text};
    }
    const size_t end = std::min({line.find_first_of("= \t"), line.find("\u00A0"), line.size()});
    std::string value = Trim(line.substr(end));
    if (value.starts_with('=')) value = Trim(value.substr(1));
    words.push_back(end == line.size() ? line : line.substr(0, end) + "=" + Unquoted(value));
  }
  return words;
}

struct Gflag {
  std::string name;
  std::optional<std::string> value;
};

Gflag SplitGflag(const std::string& word) {
  const size_t begin = word.starts_with("--") ? 2 : 1;
  const size_t equals = word.find('=');
  Gflag flag{Lower(word.substr(begin, equals - begin))};
  std::replace(flag.name.begin(), flag.name.end(), '_', '-');
  if (equals != std::string::npos) flag.value = word.substr(equals + 1);
  if (flag.name.starts_with("no") && !flag.value) return {flag.name.substr(2), "false"};
  return flag;
}

}  // namespace

Expected<Words> ReadGflagsSyntax(const Words& words, const std::set<std::string>& switches,
                                 Words& warnings) {
  Words plain;
  Words left(words.rbegin(), words.rend());
  for (int files = 0; !left.empty();) {
    const std::string word = std::move(left.back());
    left.pop_back();
    if (word.size() < 2 || word[0] != '-' || word == "-h") {
      plain.push_back(word);
      continue;
    }
    auto [name, value] = SplitGflag(word);
    const bool is_switch = switches.contains(name);
    if (!value && !left.empty() &&
        (is_switch ? ParseBool(left.back()).ok() : !left.back().starts_with('-'))) {
      value = std::move(left.back());
      left.pop_back();
    }
    if (name == "flagfile") {
      if (++files > kMaxFlagFiles)
        return Problem{"--flagfile: too many files; check whether a flag file includes itself"};
      const auto included = ReadFlagFile(value.value_or(""));
      if (!included.ok()) return included.problem();
      left.insert(left.end(), included->rbegin(), included->rend());
    } else if (is_switch && value) {
      const auto on = ParseBool(*value);
      if (!on.ok()) return Problem{"--" + name + ": " + on.error()};
      plain.push_back("--" + name + (*on ? "=true" : "=false"));
    } else if (!is_switch && IsDynologs(name)) {
      const auto on = ParseBool(value.value_or("true"));
      if (on.ok() && !*on) continue;
      warnings.push_back("--" + Printable(name) +
                         " is ignored: npud does not have that dynolog feature");
    } else {
      plain.push_back("--" + name);
      if (value) plain.push_back(*value);
    }
  }
  return plain;
}

}  // namespace npud
