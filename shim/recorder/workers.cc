#include "shim/recorder/workers.h"

#include <dirent.h>

#include <cinttypes>
#include <cstdio>

#include "shim/base/proc_file.h"

namespace npud::shim {
namespace {

constexpr size_t kMaxChildren = 64;

struct FileCloser {
  void operator()(FILE* file) const { fclose(file); }
  void operator()(DIR* folder) const { closedir(folder); }
};

void AddChildren(const std::string& process, std::vector<pid_t>& children) {
  const std::string tasks = "/proc/" + process + "/task/";
  const std::unique_ptr<DIR, FileCloser> folder(opendir(tasks.c_str()));
  while (const dirent* task = folder ? readdir(folder.get()) : nullptr) {
    if (task->d_name[0] == '.') continue;
    std::string list = ReadSmallFile(tasks + task->d_name + "/children");
    for (char* next = list.data(); children.size() < kMaxChildren;) {
      const auto pid = static_cast<pid_t>(std::strtol(next, &next, 10));
      if (pid <= 0) break;
      children.push_back(pid);
    }
  }
}

struct Mapping {
  uintptr_t start = 0;
  uintptr_t end = 0;
  uint64_t offset = 0;
  uint64_t inode = 0;
};

std::optional<Mapping> FindMapping(const std::string& process, auto matches) {
  const std::unique_ptr<FILE, FileCloser> maps(fopen(("/proc/" + process + "/maps").c_str(), "re"));
  Mapping each;
  while (maps &&
         fscanf(maps.get(), "%" SCNxPTR "-%" SCNxPTR " %*s %" SCNx64 " %*s %" SCNu64 "%*[^\n]",
                &each.start, &each.end, &each.offset, &each.inode) == 4) {
    if (matches(each)) return each;
  }
  return std::nullopt;
}

// How much further on the child has the interpreter's binary: 0 after a plain fork.
std::optional<uintptr_t> ShiftOfBinary(uintptr_t address, pid_t child) {
  const auto own = FindMapping(
      "self", [&](const Mapping& each) { return each.start <= address && address < each.end; });
  if (!own || own->inode == 0) return std::nullopt;
  const auto other = FindMapping(std::to_string(child), [&](const Mapping& each) {
    return each.inode == own->inode && each.offset == own->offset &&
           each.end - each.start == own->end - own->start;
  });
  return other ? std::optional(other->start - own->start) : std::nullopt;
}

}  // namespace

std::vector<pid_t> ListChildren() {
  std::vector<pid_t> children;
  AddChildren("self", children);
  for (size_t i = 0, direct = children.size(); i < direct; ++i) {
    AddChildren(std::to_string(children[i]), children);
  }
  return children;
}

ChildReader::ChildReader(const FrameLayout& layout, pid_t pid) : pid_(pid) {
  FrameLayout shifted = layout;
  auto& [code, text, bytes, none, gil] = shifted.statics;
  if (gil == 0) return;
  // Reading the maps is slow, and a forked child shows at once that it has ours.
  if (ProcessMemory(pid).Read(code + FrameLayout::kObjectType) !=
      *reinterpret_cast<const uintptr_t*>(code + FrameLayout::kObjectType)) {
    const auto shift = ShiftOfBinary(code, pid);
    if (!shift) return;
    for (uintptr_t* address : {&code, &text, &bytes, &none, &gil}) *address += *shift;
  }
  reader_.emplace(shifted, pid);
}

std::span<const Frame> ChildReader::Read() {
  if (!reader_) return {};
  if (main_thread_ == 0) {
    const auto threads = reader_->ListThreads(reader_->LastGilHolder());
    if (threads.empty()) return {};
    main_thread_ = threads[0].state;
  }
  const auto frames = reader_->Read(main_thread_);
  if (frames.empty()) main_thread_ = 0;
  return frames;
}

bool IsHousekeeper(std::span<const Frame> frames) {
  const auto is_server = [](const Frame& frame) {
    const std::string& file = frame.code->file;
    return file.ends_with("/multiprocessing/resource_tracker.py") ||
           file.ends_with("/multiprocessing/forkserver.py");
  };
  // A fork server's children have its frames too, but further out.
  return std::ranges::any_of(frames.first(std::min<size_t>(frames.size(), 2)), is_server);
}

}  // namespace npud::shim
