#include "shim/recorder/frame_layout.h"

#include <pthread.h>

#include <algorithm>
#include <cstring>

#include "shim/recorder/frame_reader.h"

namespace npud::shim {
namespace {

using ProbeCall = LayoutProbe::Call;

constexpr int kWord = sizeof(uintptr_t);

// The start of an object, or as much of it as can be read; the rest is zero.
class ObjectStart {
 public:
  ObjectStart(ProcessMemory& memory, uintptr_t address) {
    const size_t on_page = std::min(sizeof bytes_, 4096 - address % 4096);
    const iovec parts[] = {{reinterpret_cast<void*>(address), on_page},
                           {reinterpret_cast<void*>(address + on_page), sizeof bytes_ - on_page}};
    if (address > 4096) memory.ReadAll(parts, bytes_);
  }

  template <typename T = uintptr_t>
  T At(int offset) const {
    T value;
    std::memcpy(&value, bytes_ + offset, sizeof value);
    return value;
  }
  uintptr_t CodeAt(int offset) const { return FrameReader::WithoutTag(At(offset)); }
  std::string_view bytes() const { return {bytes_, sizeof bytes_}; }

 private:
  char bytes_[kMaxFieldOffset + kWord] = {};
};

// Sets `offset` to the first multiple of `stride` at which `matches` holds.
bool FindOffset(int& offset, int stride, auto matches, int end = kMaxFieldOffset) {
  for (offset = 0; offset < end; offset += stride) {
    if (matches(offset)) return true;
  }
  return false;
}

class LayoutSearch {
 public:
  explicit LayoutSearch(const LayoutProbe& probe) : probe_(probe), thread_(memory_, probe.thread) {
    layout.statics = probe.statics;
  }

  bool CanRead() { return memory_.Read(reinterpret_cast<uintptr_t>(&probe_.thread)) != 0; }

  bool FindFrames() {
    const auto is_direct = [&](int at) { return IsInnermostFrame(thread_.At(at)); };
    const auto is_indirect = [&](int at) {
      const ObjectStart holder(memory_, thread_.At(at));
      const auto has_frame = [&](int inner) { return IsInnermostFrame(holder.At(inner)); };
      return FindOffset(layout.indirect_frame.emplace(), kWord, has_frame, 2 * kWord);
    };
    constexpr int kEnd = 16 * kWord;
    return FindOffset(layout.thread_frame, kWord, is_direct, kEnd) ||
           FindOffset(layout.thread_frame, kWord, is_indirect, kEnd);
  }

  bool FindPosition() {
    for (const int scale : {1, 2}) {
      layout.position_scale = scale;
      const auto is_index = [&](const ObjectStart& frame, const ProbeCall& call, int at) {
        return int64_t{frame.At<int32_t>(at)} * scale == call.offset;
      };
      if (FindInAll(frames_, layout.frame_position, 4, is_index)) return true;
    }
    layout.position_scale = 0;
    const auto is_pointer = [&](const ObjectStart& frame, const ProbeCall& call, int at) {
      const uintptr_t start = frame.At(at) - call.code - call.offset;
      if (&call == probe_.calls.data()) layout.bytecode_start = static_cast<int>(start);
      return start < kMaxFieldOffset && static_cast<int>(start) == layout.bytecode_start;
    };
    return FindInAll(frames_, layout.frame_position, kWord, is_pointer);
  }

  bool FindCodeFields() {
    std::vector<ObjectStart> codes;
    for (const ProbeCall& call : probe_.calls) codes.emplace_back(memory_, call.code);
    const auto find = [&]<typename T>(int& offset, T ProbeCall::*field) {
      return FindInAll(codes, offset, sizeof(T), [&](auto& code, const ProbeCall& call, int at) {
        return code.template At<T>(at) == call.*field;
      });
    };
    return find(layout.code_name, &ProbeCall::name) && find(layout.code_file, &ProbeCall::file) &&
           find(layout.code_lines, &ProbeCall::line_table) &&
           find(layout.code_first_line, &ProbeCall::first_line);
  }

  bool FindText() {
    const auto find = [&](uintptr_t object, std::string_view data, int& offset) {
      const size_t at = ObjectStart(memory_, object).bytes().find(data);
      offset = static_cast<int>(at);
      return at != std::string_view::npos;
    };
    return find(probe_.calls[0].name, probe_.calls[0].name_text, layout.ascii_data) &&
           find(probe_.wide_text, {reinterpret_cast<const char*>(kWideProbe), sizeof kWideProbe},
                layout.wide_data);
  }

  bool FindThreads() {
    layout.main_thread = probe_.thread;
    for (size_t i = 0; i < FrameReader::kMaxThreads; ++i) {
      const uintptr_t older = memory_.Read(layout.main_thread + FrameLayout::kOlderThread);
      if (older != 0)
        layout.main_thread = older;
      else
        break;
    }
    return FindOffset(layout.thread_id, kWord,
                      [&](int at) { return thread_.At(at) == pthread_self(); });
  }

  // It starts with the switch interval, its last holder, and whether that has it now.
  void FindGil() {
    std::vector<uintptr_t> words(probe_.runtime_bytes / kWord);
    if (!memory_.Read(probe_.runtime, words.data(), words.size() * kWord)) return;
    for (size_t i = 0; i + 2 < words.size(); ++i) {
      if (words[i] == probe_.switch_interval_us && words[i + 1] == probe_.thread &&
          static_cast<uint32_t>(words[i + 2]) == 1) {
        layout.statics.gil = probe_.runtime + i * kWord;
      }
    }
  }

  // Reads this thread's own stack with each format of lines, until it is the one that Python gave.
  bool Check() {
    for (const auto format :
         {LineFormat::kPython311, LineFormat::kPython310, LineFormat::kPython38}) {
      layout.line_format = format;
      FrameReader reader(layout, getpid());
      const auto frames = reader.Read(probe_.thread);
      const auto is_same = [](const Frame& frame, const ProbeCall& call) {
        return frame.code->name == call.name_text && frame.line == call.line;
      };
      if (frames.size() >= probe_.calls.size() &&
          std::ranges::equal(frames.first(probe_.calls.size()), probe_.calls, is_same)) {
        return reader.Text(probe_.wide_text) == "\u6570\u636e\u96c6\u5408";
      }
    }
    return false;
  }

  FrameLayout layout;

 private:
  bool FindInAll(const std::vector<ObjectStart>& objects, int& offset, int stride, auto matches) {
    return FindOffset(offset, stride, [&](int at) {
      return std::ranges::equal(objects, probe_.calls, [&](auto& object, const ProbeCall& call) {
        return matches(object, call, at);
      });
    });
  }

  bool IsInnermostFrame(uintptr_t address) {
    constexpr int kEnd = 8 * kWord;
    const ObjectStart innermost(memory_, address);
    const auto has_code = [&](int at) { return innermost.CodeAt(at) == probe_.calls[0].code; };
    const auto leads_to_callers = [&](int at) {
      frames_ = {innermost};
      for (size_t i = 1; i < probe_.calls.size(); ++i) {
        const auto is_caller = [&] {
          return frames_[i].CodeAt(layout.frame_code) == probe_.calls[i].code;
        };
        frames_.emplace_back(memory_, frames_.back().At(at));
        // Under torch.compile, a frame of the interpreter's own stands between any two.
        if (!is_caller()) frames_[i] = ObjectStart(memory_, frames_[i].At(at));
        if (!is_caller()) return false;
      }
      return true;
    };
    return FindOffset(layout.frame_code, kWord, has_code, kEnd) &&
           FindOffset(layout.frame_caller, kWord, leads_to_callers, kEnd);
  }

  const LayoutProbe& probe_;
  ProcessMemory memory_{getpid()};
  const ObjectStart thread_;
  std::vector<ObjectStart> frames_;
};

}  // namespace

Expected<FrameLayout> FindLayout(const LayoutProbe& probe) {
  LayoutSearch search(probe);
  if (!search.CanRead()) return Problem{"the system does not let the process read its own memory"};
  if (!search.FindFrames() || !search.FindPosition() || !search.FindCodeFields() ||
      !search.FindText() || !search.FindThreads() || !search.Check()) {
    return Problem{"npushim does not recognise this Python's frames; upgrade npushim"};
  }
  search.FindGil();
  return search.layout;
}

}  // namespace npud::shim
