#include "shim/native/kineto_counters.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <vector>

#include "shim/base/step_counter.h"
#include "shim/native/append_only_list.h"
#include "shim/native/kineto_inputs.h"
#include "shim/native/kineto_state.h"
#include "shim/native/own_memory.h"
#include "shim/native/torch_symbols.h"

namespace npud::shim {
namespace {

// The name has the size of a block in it.
constexpr char kOperatorBlocks[] =
    "_ZZN5torch8profiler4impl19ThreadLocalSubqueue14TorchOpStorage10EventBlockINS1_"
    "21KinetoObserverContext5EventELm512EEC4EvE8counter_";
constexpr int64_t kOperatorsInBlock = 512;
constexpr int64_t kCallsInBlock = 1024;
constexpr uintptr_t kMostThreads = 1 << 14;
// A recorded call takes a few bytes until the stop, so the process's growth says nothing of them.
constexpr std::chrono::nanoseconds kFastestCall{200};

std::atomic<int64_t> label_bytes{0};

// A thread's results have two lists side by side: the returns of Python functions and of C
// functions. Returns the address of the first one's count of blocks, or 0.
uintptr_t FindLists(uintptr_t results) {
  std::array<uintptr_t, 128> words{};
  if (!ReadWords(results, words)) return 0;
  const auto counter_at = [&](size_t at) -> uintptr_t {
    const auto list = AsList(std::span(words).subspan(at), results + at * kWord);
    const bool holds_times =
        list && (list->block_bytes == 0 || list->block_bytes == kCallsInBlock * kWord);
    return holds_times ? list->count_address : 0;
  };
  for (size_t at = 0; at + 2 * kListWords <= words.size(); ++at) {
    if (counter_at(at) != 0 && counter_at(at + kListWords) != 0) return counter_at(at);
  }
  return 0;
}

uintptr_t TargetOf(uintptr_t hook) { return ReadWord(hook + sizeof(PyObject)); }

// In newer versions, all threads share a hook. It points at the tracer, which has a std::deque of
// their results, with one in each node.
std::vector<uintptr_t> ResultsInTracer(PyObject* hook) {
  enum DequeWord { kMap, kMapSize, kFront, kFrontNode, kBegin = 5, kEnd = 9, kDequeWords };
  std::array<uintptr_t, 32> words{};
  ReadWords(TargetOf(reinterpret_cast<uintptr_t>(hook)), words);
  for (auto deque = std::span<uintptr_t>(words); deque.size() >= kDequeWords;
       deque = deque.subspan(1)) {
    const uintptr_t count = (deque[kEnd] - deque[kBegin]) / kWord;
    if (count == 0 || count > std::min(deque[kMapSize], kMostThreads) ||
        deque[kFront] != deque[kFrontNode] || ReadWord(deque[kBegin]) != deque[kFront]) {
      continue;
    }
    std::vector<uintptr_t> results(count);
    for (size_t at = 0; at < count; ++at) results[at] = ReadWord(deque[kBegin] + at * kWord);
    return results;
  }
  return {};
}

// In older versions, each thread has a hook that points at its results. Every thread's state has
// that at the same place as this thread's has.
std::vector<uintptr_t> ResultsInThreadStates(PyObject* own_hook) {
  const auto step = [](const char* name, void* from) {
    const auto function = reinterpret_cast<void* (*)(void*)>(dlsym(RTLD_DEFAULT, name));
    return function != nullptr ? function(from) : nullptr;
  };
  std::array<uintptr_t, 24> own{};
  ReadWords(reinterpret_cast<uintptr_t>(PyThreadState_Get()), own);
  const size_t at = std::ranges::find(own, reinterpret_cast<uintptr_t>(own_hook)) - own.begin();
  std::vector<uintptr_t> results;
  void* interpreter = at < own.size() ? step("PyInterpreterState_Main", nullptr) : nullptr;
  void* thread = interpreter ? step("PyInterpreterState_ThreadHead", interpreter) : nullptr;
  for (; thread != nullptr; thread = step("PyThreadState_Next", thread)) {
    results.push_back(TargetOf(ReadWord(reinterpret_cast<uintptr_t>(thread) + at * kWord)));
  }
  return results;
}

std::vector<uintptr_t> ListsOfAllThreads(PyObject* hook) {
  std::vector<uintptr_t> lists;
  for (const auto find_results : {ResultsInTracer, ResultsInThreadStates}) {
    for (const uintptr_t results : find_results(hook)) {
      if (const uintptr_t found = FindLists(results)) lists.push_back(found);
    }
    if (!lists.empty()) break;
  }
  std::ranges::sort(lists);
  lists.erase(std::unique(lists.begin(), lists.end()), lists.end());
  return lists;
}

int64_t CallsIn(uintptr_t lists) {
  std::array<uintptr_t, kListWords + 1> words{};
  ReadWords(lists, words);
  // If the job's own profiler has taken over, the memory holds something else by now.
  const auto blocks = [&](size_t at) { return words[at] < (1U << 24) ? words[at] : 0; };
  return static_cast<int64_t>(blocks(0) + blocks(kListWords)) * kCallsInBlock;
}

}  // namespace

void CountLabel(int64_t bytes) { label_bytes += bytes; }

EventCounter FindKinetoCounters(PyObject* hook) {
  const auto* blocks = TorchSymbol<const std::atomic<int64_t>*>(kOperatorBlocks);
  label_bytes = 0;
  const bool has_stacks = hook != Py_None;
  return
      [blocks, has_stacks, first = blocks != nullptr ? blocks->load() : 0, began = Clock::now(),
       inputs = std::make_shared<KinetoInputs>(reinterpret_cast<uintptr_t>(PeekKineto().get())),
       lists = has_stacks ? ListsOfAllThreads(hook) : std::vector<uintptr_t>()](bool has_shapes) {
        Events events{.label_bytes = label_bytes};
        if (has_shapes) events.inputs = inputs->Count();
        if (blocks != nullptr) events.operators = (blocks->load() - first) * kOperatorsInBlock;
        for (const uintptr_t each : lists) events.python_calls += CallsIn(each);
        if (has_stacks && lists.empty())
          events.python_calls = (Clock::now() - began) / kFastestCall;
        return events;
      };
}

}  // namespace npud::shim
