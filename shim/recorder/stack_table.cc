#include "shim/recorder/stack_table.h"

#include <cstring>

namespace npud::shim {
namespace {

using ipc::Record;

constexpr size_t kMaxTexts = 16384;

template <typename Index>
Index& SlotOf(std::vector<Index>& slots, size_t hash, auto matches) {
  size_t at = hash % slots.size();
  while (slots[at] != 0 && !matches(slots[at])) at = (at + 1) % slots.size();
  return slots[at];
}

template <typename T>
size_t HashOfBytes(const T& value) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(&value), sizeof value});
}

}  // namespace

StackTable::StackTable(Record& record) : record_(record) { Clear(); }

void StackTable::Clear() {
  node_slots_.assign(2 * Record::kNodes, 0);
  text_slots_.assign(2 * kMaxTexts, 0);
  text_count_ = 0;
  recent_.clear();
  record_.header.node_count = 1;
  record_.header.text_bytes = 1;
}

std::optional<uint32_t> StackTable::AddText(std::string_view text) {
  uint32_t& slot = SlotOf(text_slots_, std::hash<std::string_view>()(text),
                          [&](uint32_t at) { return record_.text + at == text; });
  if (slot != 0) return slot;
  uint32_t& used = record_.header.text_bytes;
  if (used + text.size() >= Record::kTextBytes || text_count_ == kMaxTexts) return std::nullopt;
  record_.text[used + text.copy(record_.text + used, text.size())] = '\0';
  slot = used;
  used += text.size() + 1;
  ++text_count_;
  return slot;
}

std::optional<uint16_t> StackTable::AddNode(uint16_t parent, std::string_view name,
                                            std::string_view file, uint32_t line) {
  const auto name_at = AddText(name);
  const auto file_at = AddText(file);
  if (!name_at || !file_at) return std::nullopt;
  const ipc::StackNode node{parent, *name_at, *file_at, line};
  uint16_t& slot = SlotOf(node_slots_, HashOfBytes(node),
                          [&](uint16_t at) { return record_.nodes[at] == node; });
  if (slot != 0) return slot;
  if (record_.header.node_count == Record::kNodes) return std::nullopt;
  record_.nodes[record_.header.node_count] = node;
  return slot = record_.header.node_count++;
}

std::optional<uint16_t> StackTable::Add(std::span<const Frame> frames) {
  uint16_t node = 0;
  for (size_t depth = 0; depth < frames.size(); ++depth) {
    const auto& [code, line] = frames[frames.size() - 1 - depth];
    if (depth >= recent_.size() || recent_[depth].code_serial != code->serial ||
        recent_[depth].line != line) {
      recent_.resize(depth);
      const auto added = AddNode(node, code->name, code->file, line);
      if (!added) return std::nullopt;
      recent_.push_back({code->serial, line, *added});
    }
    node = recent_[depth].node;
  }
  return node;
}

void StackTable::Compact(std::span<ipc::Sample* const> samples) {
  const Record::Header& header = record_.header;
  const std::vector<ipc::StackNode> nodes(record_.nodes, record_.nodes + header.node_count);
  const std::string text(record_.text, header.text_bytes);
  Clear();
  std::vector<uint16_t> renumbered(nodes.size());
  std::vector<uint32_t> path;
  for (ipc::Sample* sample : samples) {
    const bool has_room = header.node_count < Record::kNodes / 2 && text_count_ < kMaxTexts / 2 &&
                          header.text_bytes < Record::kTextBytes / 2;
    path.clear();
    for (uint32_t at = sample->stack; has_room && at != 0 && renumbered[at] == 0;) {
      path.push_back(at);
      at = nodes[at].parent;
    }
    for (auto at = path.rbegin(); at != path.rend(); ++at) {
      const auto& [parent, name, file, line] = nodes[*at];
      const auto added = AddNode(renumbered[parent], &text[name], &text[file], line);
      if (!added) break;
      renumbered[*at] = *added;
    }
    sample->stack = renumbered[sample->stack];
  }
}

}  // namespace npud::shim
