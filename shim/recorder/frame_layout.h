// Where this interpreter keeps its frames. The stable ABI does not say, and each release moves
// them, so the layout is found by looking for known values in a call that was made for the purpose.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "common/base/expected.h"
#include "shim/recorder/line_table.h"

namespace npud::shim {

// Numbers are offsets in bytes, unless they are called addresses.
struct FrameLayout {
  // These have not moved since Python 3.7. FindLayout checks them by reading its own stack.
  static constexpr int kObjectType = 8;
  static constexpr int kObjectSize = 16;
  static constexpr int kBytesData = 32;
  static constexpr int kTextState = 32;
  static constexpr int kNewerThread = 0;
  static constexpr int kOlderThread = 8;

  // The addresses within the interpreter's binary.
  struct Statics {
    uintptr_t code_type = 0;
    uintptr_t text_type = 0;
    uintptr_t bytes_type = 0;
    uintptr_t none = 0;
    uintptr_t gil = 0;  // 0 if it was not found.
  };
  Statics statics;
  uintptr_t main_thread = 0;  // The address of its thread state.

  int thread_id = 0;
  int thread_frame = 0;
  std::optional<int> indirect_frame;  // If `thread_frame` leads to a struct that has the frame.

  int frame_code = 0;
  int frame_caller = 0;
  int frame_position = 0;
  int position_scale = 0;  // Bytes for each unit of an index. 0 if the position is a pointer,
  int bytecode_start = 0;  // which points at this offset in the code object, or past it.

  int code_name = 0;
  int code_file = 0;
  int code_lines = 0;
  int code_first_line = 0;
  LineFormat line_format = LineFormat::kNone;

  int ascii_data = 0;
  int wide_data = 0;
};

// What the thread that has the GIL knows of itself. Numbers are addresses unless they say so.
struct LayoutProbe {
  struct Call {
    uintptr_t code = 0;
    uintptr_t name = 0;
    uintptr_t file = 0;
    uintptr_t line_table = 0;
    int first_line = 0;
    int offset = 0;  // Of the instruction in progress, in bytes. It differs in each call.
    int line = 0;
    std::string name_text;
  };
  std::array<Call, 3> calls;  // The innermost Python frames.
  FrameLayout::Statics statics;
  uintptr_t thread = 0;
  uintptr_t wide_text = 0;  // A str that is `kWideProbe`.
  uint64_t switch_interval_us = 0;
  uintptr_t runtime = 0;  // Of _PyRuntime, which holds the GIL.
  size_t runtime_bytes = 0;
};

inline constexpr char16_t kWideProbe[] = u"\u6570\u636e\u96c6\u5408";

// On the thread that `probe` describes. The problem says why stacks cannot be read.
Expected<FrameLayout> FindLayout(const LayoutProbe& probe);

}  // namespace npud::shim
