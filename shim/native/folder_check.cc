#include "shim/native/folder_check.h"

#include "shim/native/budget.h"

namespace npud::shim {
namespace {

// Each check that hangs keeps its thread.
constexpr int kMaxThreads = 64;
std::atomic<int> threads{0};

Expected<OutputFolder> Prepare(const std::string& path, const PathRules& rules,
                               const std::vector<std::string>& roots) {
  const Expected<void> memory = CheckMemoryToBegin(FreeMemoryBytes(kMemoryToBeginBytes));
  if (!memory.ok()) return memory.problem();
  Expected<OutputFolder> folder = PrepareOutputFolder(path, rules, roots);
  if (!folder.ok()) return folder;
  const Expected<void> room = CheckDiskToBegin(ReadDisk(folder->path).free_bytes, folder->path);
  return room.ok() ? folder : room.problem();
}

}  // namespace

FolderCheck::FolderCheck(std::string path, PathRules rules, std::vector<std::string> roots)
    : path_(std::move(path)), deadline_(Clock::now() + kPatience) {
  if (++threads <= kMaxThreads) {
    result_ = InBackground([path = path_, rules = std::move(rules), roots = std::move(roots)] {
      Expected<OutputFolder> folder = Prepare(path, rules, roots);
      --threads;
      return folder;
    });
  }
  if (!result_.valid()) --threads;
}

Expected<OutputFolder> FolderCheck::Take() {
  if (!result_.valid()) {
    return Problem{"no thread could start to check " + path_ +
                   ": the job is at its limit of threads, or earlier checks still wait for a file "
                   "system; try again later"};
  }
  if (result_.wait_until(deadline_) == std::future_status::ready) return result_.get();
  return Problem{"the file system under " + path_ + " did not answer within " +
                 std::to_string(kPatience.count()) +
                 " ms; try again, or choose another --log-file"};
}

}  // namespace npud::shim
