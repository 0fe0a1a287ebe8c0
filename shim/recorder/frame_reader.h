// Reads Python stacks while their threads run, without the GIL.
//
// A thread may move during a read. Most such stacks fail a check and are read again; the rest mix
// two moments that are microseconds apart.
#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "shim/recorder/frame_layout.h"
#include "shim/recorder/process_memory.h"

namespace npud::shim {

// No field that is read lies further into its object.
inline constexpr int kMaxFieldOffset = 256;

struct Code {
  std::string name;
  std::string file;
  uint64_t serial = 0;  // No other Code of this process has it.
};

struct Frame {
  const Code* code = nullptr;
  int line = 0;  // 0 if it has none.
};

// "function (file:line)".
std::string DescribeFrame(const Frame& frame);

// For one thread at a time.
class FrameReader {
 public:
  static constexpr size_t kMaxFrames = 256;  // The innermost are kept.
  static constexpr size_t kMaxThreads = 1024;

  struct Thread {
    uintptr_t state = 0;
    uintptr_t id = 0;  // Its pthread_t.
  };

  FrameReader(const FrameLayout& layout, pid_t pid) : layout_(layout), memory_(pid) {}

  // Innermost first; empty if it cannot be read. It is valid until the next call.
  std::span<const Frame> Read(uintptr_t thread_state);
  // The main thread comes first. `known` is the state of any one of them.
  std::vector<Thread> ListThreads(uintptr_t known);
  // The state of the thread that had the GIL last, or 0.
  uintptr_t LastGilHolder();
  // As UTF-8, cut to its last few hundred characters. Nothing if it is not a str.
  std::optional<std::string> Text(uintptr_t object);
  void AfterForkInChild() { memory_.AfterForkInChild(); }

  // From Python 3.14, a frame keeps flags in the low bits of its pointer to the code.
  static uintptr_t WithoutTag(uintptr_t pointer) { return pointer & ~uintptr_t{7}; }

 private:
  static constexpr size_t kPageBytes = 4096;

  struct RawFrame {
    uintptr_t code = 0;
    int64_t offset = 0;
    bool operator==(const RawFrame&) const = default;
  };
  // A freed code object's address passes to another, so these are compared at each new use.
  using Identity = std::array<uintptr_t, 4>;
  struct KnownCode : Code {
    Identity identity{};
    std::string line_table;
    int64_t last_offset = -1;
    int last_line = 0;
    uint64_t loaded_at = 0;  // In reads.
  };

  bool Walk(uintptr_t thread_state);
  void Prefetch();
  template <typename T>
  bool ReadField(uintptr_t address, T& value);
  bool Resolve();
  bool Learn(uintptr_t address, const char* object);

  const FrameLayout layout_;
  ProcessMemory memory_;
  // The pages of one walk. The next walk fetches the same ones in one call.
  std::vector<iovec> pages_;
  std::vector<char> page_bytes_;
  std::vector<iovec> used_pages_;
  std::vector<RawFrame> raw_;
  std::vector<RawFrame> checked_;  // The previous stack.
  std::vector<Frame> frames_;
  std::unordered_map<uintptr_t, KnownCode> codes_;
  size_t cached_bytes_ = 0;
  uint64_t reads_ = 0;
};

}  // namespace npud::shim
