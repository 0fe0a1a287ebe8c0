#include "daemon/calls/stacks.h"

#include "ipc/protocol.h"

namespace npud {
namespace {

constexpr std::chrono::milliseconds kStacksTimeout{1200};
// Then the stacks that were read without the GIL will do, though their threads have no names.
constexpr std::chrono::milliseconds kGilTimeout{300};

// Returns false while an answer may still come.
bool ReadAnswer(const Process* process, Time asked, v1::StackList::Rank& rank) {
  const StackReader* reader = process != nullptr ? process->link->features().stacks : nullptr;
  if (reader == nullptr) {
    rank.set_error(process == nullptr ? "the process has exited"
                   : process->identity.kind == LinkKind::kShim
                       ? "npushim cannot read stacks in this process; run 'npuctl doctor' with the "
                         "job's Python"
                       : "the process has no npushim");
    return true;
  }
  const StackReader::Stacks& stacks = reader->LatestStacks();
  if (std::max(stacks.taken, stacks.taken_without_gil) < asked) {
    rank.set_error(stacks.heard >= asked
                       ? "native code has held the GIL for over a second, so Python cannot run"
                       : "the process does not answer; check whether it is stopped, or whether its "
                         "npushim is older than npud");
    return false;
  }
  rank.clear_error();
  rank.clear_threads();
  rank.clear_workers();
  if (stacks.threads.empty())
    rank.set_error("the process has no Python stack that npushim could read");
  for (const v1::StackList::Thread& thread : stacks.threads) {
    *(thread.name().starts_with(ipc::kWorkerPrefix) ? rank.add_workers() : rank.add_threads()) =
        thread;
  }
  return stacks.taken >= asked;
}

}  // namespace

absl::StatusOr<v1::StackList> CollectStacks(CoreClient& core, const Caller& caller,
                                            const v1::Selector& selector) {
  const Time asked = std::chrono::steady_clock::now();
  v1::StackList list;
  std::map<ProcessId, v1::StackList::Rank*> awaited;
  const absl::Status status = core.OnLoop([&]() -> absl::Status {
    const auto selection = core.core().Choose(caller, selector);
    if (!selection.ok()) return selection.status();
    for (const Process* process : selection->processes) {
      v1::StackList::Rank* rank = awaited[process->id] = list.add_ranks();
      *rank->mutable_process() = core.core().processes().Describe(*process);
      if (StackReader* reader = process->link->features().stacks) reader->AskForStacks();
    }
    for (const auto& [pid, reason] : selection->unreachable_pids) {
      v1::StackList::Rank* rank = list.add_ranks();
      rank->mutable_process()->set_host(core.host_name());
      rank->mutable_process()->set_pid(pid);
      rank->set_error(reason);
    }
    return absl::OkStatus();
  });
  if (!status.ok()) return status;
  const auto read = [&](const auto& each) {
    return ReadAnswer(core.core().processes().Find(each.first), asked, *each.second);
  };
  const auto all_have_answered = [&] {
    std::erase_if(awaited, read);
    return awaited.empty();
  };
  const auto all_have_stacks = [&] {
    return all_have_answered() ||
           std::ranges::none_of(awaited, [](auto& each) { return each.second->has_error(); });
  };
  absl::Status waited = core.AwaitOnLoop(all_have_answered, asked + kGilTimeout);
  if (waited.ok()) waited = core.AwaitOnLoop(all_have_stacks, asked + kStacksTimeout);
  if (!waited.ok()) return waited;
  return list;
}

}  // namespace npud
