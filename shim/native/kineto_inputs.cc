#include "shim/native/kineto_inputs.h"

#include <array>

#include "shim/native/append_only_list.h"
#include "shim/native/own_memory.h"

namespace npud::shim {
namespace {

constexpr int64_t kInputsInBlock = 1024;
constexpr size_t kListsInQueue = 12;      // At least.
constexpr size_t kStateBytes = 17 << 10;  // Most of it is samples of the clock.
constexpr uintptr_t kLowestAddress = 1 << 20;

// A thread's queue has a row of lists. The first holds operators, and the second a tag for each
// input.
uintptr_t FindTagCounter(uintptr_t queue) {
  std::array<uintptr_t, 160> words{};
  if (!ReadWords(queue, words)) return 0;
  const auto list_at = [&](size_t at) {
    return AsList(std::span(words).subspan(at), queue + at * kWord);
  };
  for (size_t first = 0; first + kListsInQueue * kListWords <= words.size(); ++first) {
    size_t count = 0;
    while (count < kListsInQueue && list_at(first + count * kListWords)) ++count;
    if (count < kListsInQueue) continue;
    const AppendOnlyList tags = list_at(first + kListWords).value_or(AppendOnlyList{});
    const bool has_tags = tags.block_bytes > 0 && tags.block_bytes <= kInputsInBlock * sizeof(int);
    return has_tags ? tags.count_address : 0;
  }
  return 0;
}

}  // namespace

std::optional<int64_t> KinetoInputs::Count() {
  if (table_at_) FindQueues(ReadWord(*table_at_));
  std::array<uintptr_t, 128> words{};
  for (uintptr_t part = state_; part < state_ + kStateBytes && !table_at_; part += sizeof words) {
    if (!ReadWords(part, words)) break;
    for (size_t at = 0; at < words.size() && !table_at_; ++at) {
      if (FindQueues(words.at(at))) table_at_ = part + at * kWord;
    }
  }
  if (counters_.empty()) return std::nullopt;
  int64_t blocks = 0;
  for (const auto& [queue, counter] : counters_) {
    const uintptr_t count = ReadWord(counter);
    blocks += count < (1U << 24) ? static_cast<int64_t>(count) : 0;
  }
  return blocks * kInputsInBlock;
}

// The queues are in a hash table. Each entry has a distance in one byte, a thread's number and a
// queue.
bool KinetoInputs::FindQueues(uintptr_t table) {
  std::array<uintptr_t, 120> entries{};
  const bool is_allocation = table >= kLowestAddress && table >> 48 == 0 && table % 16 == 0;
  if (!is_allocation || !ReadWords(table, entries)) return false;
  for (size_t at = 0; at < entries.size(); at += 3) {
    const uintptr_t queue = entries.at(at + 2);
    if (static_cast<int8_t>(entries.at(at)) < 0 || entries.at(at + 1) - 1 >= kLowestAddress ||
        queue < kLowestAddress || counters_.contains(queue)) {
      continue;
    }
    if (const uintptr_t counter = FindTagCounter(queue)) counters_[queue] = counter;
  }
  return !counters_.empty();
}

}  // namespace npud::shim
