#include "shim/recorder/all_stacks.h"

#include <algorithm>

#include "shim/recorder/workers.h"

namespace npud::shim {
namespace {

ipc::Thread AsThread(std::string name, std::span<const Frame> frames) {
  ipc::Thread thread{std::move(name)};
  for (const Frame& frame : frames) thread.frames.push_back(DescribeFrame(frame));
  return thread;
}

}  // namespace

std::vector<ipc::Thread> ReadThreadsWithoutGil(const FrameLayout& layout, pthread_t first_thread) {
  FrameReader reader(layout, getpid());
  auto states = reader.ListThreads(layout.main_thread);
  std::stable_partition(states.begin(), states.end(),
                        [&](const auto& each) { return each.id == first_thread; });
  const uintptr_t holder = reader.LastGilHolder();
  std::vector<ipc::Thread> threads;
  for (const auto& [state, id] : states) {
    const auto frames = reader.Read(state);
    if (frames.empty()) continue;
    const std::string name = state == layout.main_thread ? "MainThread" : "unnamed";
    threads.push_back(AsThread(state == holder ? name + " (holds the GIL)" : name, frames));
  }
  return threads;
}

std::vector<ipc::Thread> ReadWorkers(const FrameLayout& layout) {
  std::vector<ipc::Thread> workers;
  for (const pid_t pid : ListChildren()) {
    ChildReader child(layout, pid);
    const auto frames = child.Read();
    if (frames.empty() || IsHousekeeper(frames)) continue;
    workers.push_back(AsThread(ipc::kWorkerPrefix + std::to_string(pid), frames));
  }
  return workers;
}

}  // namespace npud::shim
