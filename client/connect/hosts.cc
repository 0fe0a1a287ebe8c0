#include "client/connect/hosts.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <map>
#include <set>

#include "certs/openssl.h"
#include "common/api/status.h"
#include "common/base/text_file.h"

namespace npud {
namespace {

using Names = std::vector<std::string>;

constexpr size_t kMaxPatternBytes = 4096;
constexpr size_t kMaxNumberDigits = 9;

absl::Status NotAHost(const std::string& item) {
  return Invalid("'" + Printable(item.substr(0, 100)) +
                 "' is not a host; write a,b or node[01-16] or host:port");
}

absl::Status TooMany() {
  return Invalid(absl::StrCat("the list has more than ", kMaxHosts, " hosts; split it"));
}

Names SplitOutsideBrackets(const std::string& text) {
  Names items(1);
  bool inside = false;
  for (const char c : text) {
    inside = c == '[' || (inside && c != ']');
    if (!inside && (c == ',' || absl::ascii_isspace(c))) {
      items.emplace_back();
    } else if (!absl::ascii_isspace(c)) {
      items.back() += absl::ascii_tolower(c);
    }
  }
  std::erase(items, "");
  return items;
}

// "01-03,7" gives 01, 02, 03 and 7.
absl::StatusOr<Names> ExpandNumbers(const std::string& ranges, const std::string& item) {
  Names numbers;
  for (const std::string& range : SplitList(ranges)) {
    const auto parsed = ParseRanges(range);
    if (!parsed.ok()) return NotAHost(item);
    if (numbers.size() + parsed->size() > kMaxHosts) return TooMany();
    const int width = static_cast<int>(std::min(range.find('-'), range.size()));
    for (const int64_t number : *parsed) numbers.push_back(absl::StrFormat("%0*d", width, number));
  }
  if (numbers.empty()) return NotAHost(item);
  return numbers;
}

absl::StatusOr<Names> Expand(const std::string& item) {
  if (item.size() > kMaxPatternBytes) return NotAHost(item);
  Names names = {""};
  for (size_t at = 0; at < item.size();) {
    const size_t open = std::min(item.find('[', at), item.size());
    const size_t close = std::min(item.find(']', open), item.size());
    if (open < item.size() && close == item.size()) return NotAHost(item);
    std::string fixed = item.substr(at, open - at);
    absl::StatusOr<Names> numbers = Names{""};
    if (open < item.size()) {
      const std::string inner = item.substr(open + 1, close - open - 1);
      if (inner.find(':') != std::string::npos) {
        fixed += "[" + inner + "]";
      } else {
        numbers = ExpandNumbers(inner, item);
      }
    }
    if (!numbers.ok()) return numbers.status();
    if (names.size() * numbers->size() > kMaxHosts) return TooMany();
    Names longer;
    for (const std::string& name : names) {
      for (const std::string& number : *numbers) longer.push_back(name + fixed + number);
    }
    names = std::move(longer);
    at = close + 1;
  }
  return names;
}

// An IPv6 address may name its interface: fe80::1%eth0.
bool IsAddress(const std::string& host) {
  return certs::IsIpAddress(host.substr(0, host.find('%')));
}

absl::StatusOr<Endpoint> ToEndpoint(const std::string& name, int default_port) {
  if (IsAddress(name)) return Endpoint{name, default_port};
  Endpoint endpoint{name, default_port};
  if (const size_t colon = name.rfind(':'); colon != std::string::npos && !name.ends_with(']')) {
    const auto port = ParsePort(name.substr(colon + 1));
    if (!port.ok()) return NotAHost(name);
    endpoint = {name.substr(0, colon), *port};
  }
  std::string& host = endpoint.host;
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const bool plain_name = !host.empty() && std::ranges::all_of(host, [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_';
  });
  if (!plain_name && !IsAddress(host)) return NotAHost(name);
  return endpoint;
}

}  // namespace

absl::StatusOr<std::vector<Endpoint>> ParseHosts(const std::string& text, int default_port) {
  std::vector<Endpoint> endpoints;
  std::set<Endpoint> seen;
  for (const std::string& item : SplitOutsideBrackets(text)) {
    const auto names = Expand(item);
    if (!names.ok()) return names.status();
    for (const std::string& name : *names) {
      const auto endpoint = ToEndpoint(name, default_port);
      if (!endpoint.ok()) return endpoint.status();
      if (seen.insert(*endpoint).second) endpoints.push_back(*endpoint);
    }
    if (endpoints.size() > kMaxHosts) return TooMany();
  }
  if (endpoints.empty()) return NotAHost(text);
  return endpoints;
}

absl::StatusOr<std::vector<Endpoint>> ReadHostFile(const std::string& path, int default_port) {
  constexpr size_t kMaxFileBytes = 16 << 20;
  constexpr int kLeastPort = 1024;
  const auto text = ReadTextFile(path, kMaxFileBytes);
  if (!text.ok()) return Invalid(text.error());
  std::vector<Endpoint> endpoints;
  std::set<Endpoint> seen;
  for (const auto& [number, line] : MeaningfulLines(PlainSpaces(*text))) {
    const Names words = SplitOutsideBrackets(line.substr(0, line.find('#')));
    for (size_t i = 0; i < words.size(); ++i) {
      const bool is_attribute = words[i].find('=') != std::string::npos ||
                                words[i].ends_with("slots") || ParseInteger(words[i]).ok();
      if (i > 0 && is_attribute) break;
      const auto hosts = ParseHosts(words[i].substr(words[i].find('@') + 1), default_port);
      if (!hosts.ok())
        return Invalid(ErrorText(hosts.status()), absl::StrCat(path, ", line ", number));
      for (Endpoint endpoint : *hosts) {
        if (endpoint.port < kLeastPort) endpoint.port = default_port;
        if (seen.insert(endpoint).second) endpoints.push_back(endpoint);
      }
      if (endpoints.size() > kMaxHosts) return TooMany();
    }
  }
  if (endpoints.empty()) return Invalid(path + " names no host; write one on each line");
  return endpoints;
}

absl::StatusOr<int> ParsePort(const std::string& text) {
  int port = 0;
  if (absl::SimpleAtoi(text, &port) && port >= 1 && port <= 65535) return port;
  return Invalid("'" + Printable(text) + "' is not a port from 1 to 65535");
}

std::string FoldHosts(const Names& names) {
  // Numbers fold only with others of the same width, so that the result parses back exactly.
  std::map<std::pair<std::string, int>, std::set<int64_t>> groups;
  for (const std::string& name : names) {
    const size_t stem = name.find_last_not_of("0123456789") + 1;
    const size_t digits = name.size() - stem;
    if (digits == 0 || digits > kMaxNumberDigits || certs::IsIpAddress(name)) {
      groups[{name, 0}];
    } else {
      groups[{name.substr(0, stem), digits}].insert(std::stoll(name.substr(stem)));
    }
  }
  Names folded;
  for (const auto& [key, numbers] : groups) {
    const auto& [stem, width] = key;
    std::string ranges;
    for (const int64_t number : numbers) {
      const bool continues = numbers.contains(number - 1);
      if (continues && numbers.contains(number + 1)) continue;
      absl::StrAppendFormat(&ranges, "%s%0*d",
                            continues        ? "-"
                            : ranges.empty() ? ""
                                             : ",",
                            width, number);
    }
    folded.push_back(numbers.size() > 1 ? stem + "[" + ranges + "]" : stem + ranges);
  }
  return Join(folded, ",");
}

}  // namespace npud
