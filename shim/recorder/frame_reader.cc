#include "shim/recorder/frame_reader.h"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace npud::shim {
namespace {

constexpr int kAttempts = 3;
constexpr size_t kMaxPages = 64;
constexpr int64_t kMaxCharacters = 300;
constexpr int64_t kMaxLineTableBytes = 256 << 10;
constexpr size_t kMaxCachedBytes = 1 << 20;
// Every pointer in a code object can be reused too, so what is known of one also grows old.
constexpr uint64_t kReadsUntilReload = 2048;

template <typename T = uintptr_t>
T FieldOf(const char* object, int offset) {
  T value;
  std::memcpy(&value, object + offset, sizeof value);
  return value;
}

void AppendUtf8(uint32_t point, std::string& text) {
  const int extra = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  constexpr uint32_t kLeads[] = {0, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(kLeads[extra] | point >> (6 * extra));
  for (int i = extra - 1; i >= 0; --i) text += static_cast<char>(0x80 | (point >> (6 * i) & 63));
}

}  // namespace

std::string DescribeFrame(const Frame& frame) {
  return frame.code->name + " (" + frame.code->file + ":" +
         (frame.line > 0 ? std::to_string(frame.line) : "?") + ")";
}

std::span<const Frame> FrameReader::Read(uintptr_t thread_state) {
  ++reads_;
  if (cached_bytes_ > kMaxCachedBytes) {
    codes_.clear();
    checked_.clear();
    cached_bytes_ = 0;
  }
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (Walk(thread_state) && Resolve()) return frames_;
    checked_.clear();
  }
  return {};
}

void FrameReader::Prefetch() {
  pages_.swap(used_pages_);
  used_pages_.clear();
  page_bytes_.resize(std::max(page_bytes_.size(), pages_.size() * kPageBytes));
  pages_.resize(pages_.empty() ? 0 : memory_.ReadAll(pages_, page_bytes_.data()));
}

template <typename T>
bool FrameReader::ReadField(uintptr_t address, T& value) {
  if (address % sizeof value != 0) return false;
  void* const start = reinterpret_cast<void*>(address - address % kPageBytes);
  const size_t page = std::ranges::find(pages_, start, &iovec::iov_base) - pages_.begin();
  if (page == kMaxPages) return memory_.Read(address, &value, sizeof value);
  if (page == pages_.size()) {
    page_bytes_.resize(std::max(page_bytes_.size(), (page + 1) * kPageBytes));
    if (!memory_.Read(address - address % kPageBytes, &page_bytes_[page * kPageBytes],
                      kPageBytes)) {
      return false;
    }
    pages_.push_back({start, kPageBytes});
  }
  if (std::ranges::count(used_pages_, start, &iovec::iov_base) == 0) {
    used_pages_.push_back(pages_[page]);
  }
  std::memcpy(&value, &page_bytes_[page * kPageBytes + address % kPageBytes], sizeof value);
  return true;
}

bool FrameReader::Walk(uintptr_t thread_state) {
  raw_.clear();
  Prefetch();
  uintptr_t frame = 0;
  if (!ReadField(thread_state + layout_.thread_frame, frame)) return false;
  if (layout_.indirect_frame && !ReadField(frame + *layout_.indirect_frame, frame)) return false;
  while (frame != 0 && raw_.size() < kMaxFrames) {
    RawFrame& raw = raw_.emplace_back();
    if (!ReadField(frame + layout_.frame_code, raw.code)) return false;
    raw.code = WithoutTag(raw.code);
    if (layout_.position_scale != 0) {
      int32_t index = 0;
      if (!ReadField(frame + layout_.frame_position, index)) return false;
      raw.offset = int64_t{index} * layout_.position_scale;
    } else {
      uintptr_t pointer = 0;
      if (!ReadField(frame + layout_.frame_position, pointer)) return false;
      raw.offset = static_cast<int64_t>(pointer - raw.code - layout_.bytecode_start);
    }
    if (!ReadField(frame + layout_.frame_caller, frame)) return false;
  }
  return true;
}

bool FrameReader::Resolve() {
  // Outer frames that have not moved still hold their code objects. The innermost is always
  // checked.
  const auto moved = std::mismatch(raw_.rbegin(), raw_.rend(), checked_.rbegin(), checked_.rend());
  const size_t fresh =
      std::min<size_t>(std::max<size_t>(raw_.rend() - moved.first, 1), raw_.size());
  const size_t object_bytes =
      sizeof(uintptr_t) +
      std::max({layout_.code_name, layout_.code_file, layout_.code_lines, layout_.code_first_line});
  std::vector<iovec> places;
  for (const RawFrame& raw : std::span(raw_).first(fresh)) {
    void* const code = reinterpret_cast<void*>(raw.code);
    if (code != nullptr && std::ranges::count(places, code, &iovec::iov_base) == 0) {
      places.push_back({code, object_bytes});
    }
  }
  std::vector<char> objects(places.size() * object_bytes);
  if (memory_.ReadAll(places, objects.data()) != places.size()) return false;
  for (size_t i = 0; i < places.size(); ++i) {
    if (!Learn(reinterpret_cast<uintptr_t>(places[i].iov_base), &objects[i * object_bytes])) {
      return false;
    }
  }

  frames_.clear();
  for (const RawFrame& raw : raw_) {
    const auto known = codes_.find(raw.code);
    // The interpreter puts a frame of its own wherever native code calls Python.
    if (known == codes_.end() || known->second.file == "<shim>") continue;
    KnownCode& code = known->second;
    // A frame that has not begun is one instruction before its start.
    if (raw.offset < -2) return false;
    const int64_t offset = std::max<int64_t>(raw.offset, 0);
    if (offset != code.last_offset) {
      code.last_offset = offset;
      code.last_line = LineAt(layout_.line_format, code.line_table,
                              static_cast<int>(code.identity.back()), offset);
    }
    if (code.last_line == 0 && !code.line_table.empty()) return false;
    frames_.push_back({&code, code.last_line});
  }
  checked_ = raw_;
  return true;
}

bool FrameReader::Learn(uintptr_t address, const char* object) {
  if (FieldOf(object, FrameLayout::kObjectType) != layout_.statics.code_type) {
    codes_.erase(address);
    return address == layout_.statics.none;  // As in the interpreter's own frames.
  }
  const Identity identity = {FieldOf(object, layout_.code_name), FieldOf(object, layout_.code_file),
                             FieldOf(object, layout_.code_lines),
                             FieldOf<uint32_t>(object, layout_.code_first_line)};
  if (const auto known = codes_.find(address); known != codes_.end()) {
    const KnownCode& code = known->second;
    if (code.identity == identity && reads_ < code.loaded_at + kReadsUntilReload) return true;
    codes_.erase(known);
  }
  auto name = Text(identity[0]);
  auto file = Text(identity[1]);
  char table[FrameLayout::kBytesData];
  if (!name || !file || !memory_.Read(identity[2], table, sizeof table) ||
      FieldOf(table, FrameLayout::kObjectType) != layout_.statics.bytes_type) {
    return false;
  }
  static std::atomic<uint64_t> serial = 0;
  KnownCode code{{*std::move(name), *std::move(file), ++serial}, identity};
  const auto size = FieldOf<int64_t>(table, FrameLayout::kObjectSize);
  if (size > 0 && size <= kMaxLineTableBytes) {
    code.line_table.resize(size);
    if (!memory_.Read(identity[2] + sizeof table, code.line_table.data(), size)) return false;
  }
  // The address spreads reloads over time.
  code.loaded_at = reads_ + address / 16 % kReadsUntilReload;
  cached_bytes_ += sizeof code + code.name.size() + code.file.size() + code.line_table.size();
  codes_[address] = std::move(code);
  return true;
}

std::optional<std::string> FrameReader::Text(uintptr_t object) {
  char header[FrameLayout::kTextState + sizeof(uint32_t)];
  if (!memory_.Read(object, header, sizeof header) ||
      FieldOf(header, FrameLayout::kObjectType) != layout_.statics.text_type) {
    return std::nullopt;
  }
  const auto length = FieldOf<int64_t>(header, FrameLayout::kObjectSize);
  // From the lowest bit: two for interning, three for the width, then "compact" and "ASCII".
  const auto state = FieldOf<uint32_t>(header, FrameLayout::kTextState);
  const size_t width = (state >> 2) & 7;
  if (length < 0 || (width != 1 && width != 2 && width != 4) || (state & 32) == 0)
    return std::nullopt;
  const size_t kept = std::min(length, kMaxCharacters);
  const uintptr_t data = object + ((state & 64) != 0 ? layout_.ascii_data : layout_.wide_data);
  char characters[kMaxCharacters * 4];
  if (kept > 0 && !memory_.Read(data + (length - kept) * width, characters, kept * width)) {
    return std::nullopt;
  }
  std::string text;
  for (size_t i = 0; i < kept; ++i) {
    uint32_t point = 0;
    std::memcpy(&point, characters + i * width, width);
    if (point == 0) return std::nullopt;
    AppendUtf8(point, text);
  }
  return text;
}

std::vector<FrameReader::Thread> FrameReader::ListThreads(uintptr_t known) {
  std::vector<Thread> threads;
  const auto follow = [&](uintptr_t state, int link) {
    char fields[kMaxFieldOffset];
    while (state != 0 && threads.size() < kMaxThreads &&
           std::ranges::count(threads, state, &Thread::state) == 0 &&
           memory_.Read(state, fields, layout_.thread_id + sizeof(uintptr_t))) {
      threads.push_back({state, FieldOf(fields, layout_.thread_id)});
      state = FieldOf(fields, link);
    }
  };
  follow(known, FrameLayout::kOlderThread);
  std::ranges::reverse(threads);
  follow(memory_.Read(known + FrameLayout::kNewerThread), FrameLayout::kNewerThread);
  return threads;
}

uintptr_t FrameReader::LastGilHolder() {
  return layout_.statics.gil == 0 ? 0 : memory_.Read(layout_.statics.gil + sizeof(uintptr_t));
}

}  // namespace npud::shim
