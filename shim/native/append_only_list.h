// Recognises the lists in which PyTorch's profiler records, in a copy of their words.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace npud::shim {

inline constexpr size_t kWord = sizeof(uintptr_t);
inline constexpr size_t kListWords = 5;

struct AppendOnlyList {
  uintptr_t count_address = 0;  // Of its count of blocks.
  uintptr_t block_bytes = 0;    // 0 while it has no block.
};

// `words` were read at `address`.
inline std::optional<AppendOnlyList> AsList(std::span<const uintptr_t> words, uintptr_t address) {
  struct Layout {
    size_t count, next, end, last_block;
  };
  constexpr uintptr_t kLargestBlock = 1 << 20;
  if (words.size() < kListWords) return std::nullopt;
  for (const Layout at : {Layout{1, 2, 3, 4}, Layout{2, 3, 4, 1}}) {  // The second is of 2.1.
    const uintptr_t last = words[at.last_block];
    const uintptr_t end = words[at.end];
    const uintptr_t count_address = address + at.count * kWord;
    if (words[at.count] == 0 && end == 0 && last == address) return {{count_address}};
    // A block is a link, and then its entries.
    if (words[at.count] - 1 < kLargestBlock && last < words[at.next] && words[at.next] <= end &&
        end - last < kLargestBlock) {
      return {{count_address, end - last - kWord}};
    }
  }
  return std::nullopt;
}

}  // namespace npud::shim
