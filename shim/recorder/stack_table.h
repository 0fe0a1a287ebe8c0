// Gives each different stack a number, in the nodes and the text of an ipc::Record.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "ipc/record.h"
#include "shim/recorder/frame_reader.h"

namespace npud::shim {

class StackTable {
 public:
  explicit StackTable(ipc::Record& record);

  // Nothing if the table is full.
  std::optional<uint16_t> Add(std::span<const Frame> frames);
  // Keeps only the stacks of `samples`, and renumbers them. Those that come last lose their stacks
  // if the table would be more than half full.
  void Compact(std::span<ipc::Sample* const> samples);

 private:
  // Open addressing; 0 marks a free place.
  template <typename Index>
  using Slots = std::vector<Index>;

  void Clear();
  std::optional<uint32_t> AddText(std::string_view text);
  std::optional<uint16_t> AddNode(uint16_t parent, std::string_view name, std::string_view file,
                                  uint32_t line);

  ipc::Record& record_;
  Slots<uint16_t> node_slots_;
  Slots<uint32_t> text_slots_;
  size_t text_count_ = 0;
  // The nodes of the stack that was added last, outermost first, which the next one mostly shares.
  struct Recent {
    uint64_t code_serial = 0;
    int line = 0;
    uint16_t node = 0;
  };
  std::vector<Recent> recent_;
};

}  // namespace npud::shim
