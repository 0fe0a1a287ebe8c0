// Counts the operators' inputs that PyTorch's profiler has recorded. One operator may take a list
// of thousands of tensors, so their number does not follow from that of the operators.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

namespace npud::shim {

class KinetoInputs {
 public:
  // `state` is the address of the running profiler. It is only read, in a way that cannot crash.
  explicit KinetoInputs(uintptr_t state) : state_(state) {}

  // Absent while no queue of events is recognised.
  std::optional<int64_t> Count();

 private:
  bool FindQueues(uintptr_t table);

  uintptr_t state_;
  std::optional<uintptr_t> table_at_;        // The place of the pointer to the table of queues.
  std::map<uintptr_t, uintptr_t> counters_;  // By the address of a thread's queue.
};

}  // namespace npud::shim
