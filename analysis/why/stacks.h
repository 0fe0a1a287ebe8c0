// The stacks of all of a job's ranks under one numbering, and what each says of the time spent in
// it.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "analysis/why/why.h"

namespace npud::why {

using StackId = int32_t;  // 0 is the empty stack.
using TimeByStack = absl::flat_hash_map<StackId, double>;

// How likely it is that time in a place is only a wait for another rank or for the device.
enum class Waiting {
  kNever,     // The cause is known, such as the data loader.
  kUnlikely,  // It runs or sleeps. A spin looks the same.
  kLikely,    // It is blocked, perhaps on a thread of its own.
  kAlmostCertain,
  kCertain,  // It is in a collective, or synchronises with the device.
};

struct Reading {
  Waiting waiting = Waiting::kUnlikely;
  Cause cause = Cause::kUnknown;  // If the time is the rank's own.
};

// The name in a frame's text.
inline std::string FunctionOf(const std::string& frame) { return frame.substr(0, frame.find(' ')); }

class Stacks {
 public:
  Stacks() : nodes_(1) {}

  // Returns the id of each of the record's stacks. Files are told apart by their names alone, since
  // launchers often give each host a copy of the code in a folder of its own.
  std::vector<StackId> Add(const v1::Record& record);

  // The same for all lines of the innermost function.
  StackId PlaceOf(StackId stack) const { return nodes_[stack].place; }
  // The same wherever the innermost function was called from.
  int32_t FunctionOf(StackId stack) const { return nodes_[stack].function; }
  Reading Read(StackId stack, v1::Activity activity, bool has_accelerator) const;
  bool IsCollective(StackId stack) const { return (nodes_[stack].marks & kCollective) != 0; }
  bool IsSynchronization(StackId stack) const {
    return (nodes_[stack].marks & kSynchronization) != 0;
  }
  // For a process that may have another role, as a driver waits for its workers.
  bool IsWaitForProcess(StackId stack) const { return (nodes_[stack].marks & kProcessWait) != 0; }
  bool IsNamedWait(StackId stack) const { return (nodes_[stack].marks & kNamedWait) != 0; }
  bool IsInModel(StackId stack) const { return (nodes_[stack].marks & kModel) != 0; }
  bool IsPipeline(StackId stack) const { return (nodes_[stack].marks & kPipeline) != 0; }
  // Of a helper thread or process that only waits for work.
  bool IsIdleHelper(StackId stack) const {
    return stack == 0 || (nodes_[stack].marks & kLibraryWait) != 0;
  }

  // The deepest call that holds most of the time; 0 if none does. Times may be negative.
  StackId Hottest(const TimeByStack& times) const;
  std::string Frame(StackId stack) const;
  // The innermost frame, and then the job's own, without those of libraries.
  std::vector<std::string> Where(StackId stack) const;
  std::vector<FlameNode> Flames(const TimeByStack& times, const TimeByStack& usual) const;

 private:
  enum Mark : uint32_t {
    // These pass from a caller to all that it calls.
    kLoader = 1,
    kCheckpoint = 2,
    kCompiler = 4,
    kCollective = 8,
    kPipeline = 16,
    kNamedWait = 32,
    kSynchronization = 64,
    kModel = 128,
    kProcessWait = 256,
    // These are of the innermost function alone.
    kLibraryWait = 512,
    kLibrary = 1024,
    kPickling = 2048,  // It is called by a collective, but is the rank's own work.
  };
  struct Function {
    std::string name;
    std::string file;
    uint32_t marks = 0;
  };
  struct Node {
    StackId parent = 0;
    int32_t function = -1;
    int32_t line = 0;
    StackId place = 0;
    uint32_t marks = 0;
  };

  static uint32_t MarksOf(const std::string& name, const std::string& file);
  int32_t AddFunction(const std::string& name, const std::string& file);
  StackId AddNode(StackId parent, int32_t function, int32_t line);

  std::vector<Function> functions_;
  std::vector<Node> nodes_;
  absl::flat_hash_map<std::pair<std::string, std::string>, int32_t> function_ids_;
  absl::flat_hash_map<std::tuple<StackId, int32_t, int32_t>, StackId> node_ids_;
  absl::flat_hash_map<std::pair<StackId, int32_t>, StackId> places_;
};

}  // namespace npud::why
