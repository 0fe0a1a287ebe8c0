#include "client/base/py_spy.h"

#include <absl/strings/str_cat.h>

#include "client/base/format.h"
#include "client/base/program.h"

namespace npud {

bool HasPySpy() { return !FindProgram("py-spy").empty(); }

absl::StatusOr<std::vector<v1::StackList::Thread>> ReadStacksWithPySpy(int64_t pid) {
  const auto result = RunProgram(
      {"py-spy", "dump", "--nonblocking", "--json", "--full-filenames", "--pid", absl::StrCat(pid)},
      std::chrono::seconds(10), {{"RUST_BACKTRACE", ""}});
  if (!result.ok()) return result.status();
  if (result->code != 0) return absl::UnknownError("py-spy failed: " + result->LastLine());
  std::vector<v1::StackList::Thread> threads;
  try {
    for (const Json& each : Json::parse(result->out)) {
      v1::StackList::Thread thread;
      const Json& name = each.at("thread_name");
      thread.set_name(name.is_string() ? name.get<std::string>() : "unnamed");
      for (const Json& frame : each.at("frames")) {
        thread.add_frames(absl::StrCat(frame.at("name").get<std::string>(), " (",
                                       frame.at("filename").get<std::string>(), ":",
                                       frame.at("line").get<int64_t>(), ")"));
      }
      // It lists the newest thread first.
      threads.insert(threads.begin(), std::move(thread));
    }
  } catch (const Json::exception& error) {
    return absl::UnknownError(
        absl::StrCat("py-spy's output is not in the expected format: ", error.what()));
  }
  std::stable_partition(threads.begin(), threads.end(),
                        [](const auto& thread) { return thread.name() == "MainThread"; });
  return threads;
}

}  // namespace npud
