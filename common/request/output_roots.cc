#include "common/request/output_roots.h"

#include <algorithm>

#include "common/base/text.h"

namespace npud::request {
namespace {

// Unlike SplitList, it keeps spaces: "/data " is another folder than "/data".
std::vector<std::string_view> NamesIn(std::string_view path) {
  std::vector<std::string_view> names;
  while (!path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    if (!name.empty() && name != ".") names.push_back(name);
    path.remove_prefix(std::min(name.size() + 1, path.size()));
  }
  return names;
}

}  // namespace

Expected<void> CheckInsideRoots(const std::string& path, const std::vector<std::string>& roots) {
  const std::vector<std::string_view> names = NamesIn(path);
  const bool is_plain =
      path.rfind('/', 0) == 0 && std::count(names.begin(), names.end(), "..") == 0;
  const auto holds_it = [&](const std::string& root) {
    const std::vector<std::string_view> head = NamesIn(root);
    return head.size() <= names.size() && std::equal(head.begin(), head.end(), names.begin());
  };
  if (roots.empty() || (is_plain && std::any_of(roots.begin(), roots.end(), holds_it))) return {};
  return Problem{"this host's npud allows output only under " + Join(roots, " or ") +
                 ", and not in " + path +
                 "; give --log-file an absolute path in an allowed folder"};
}

}  // namespace npud::request
