// Time by name, and what launched what.
#pragma once

#include <functional>

#include "analysis/model/profile.h"

namespace npud::analysis {

struct Total {
  double us = 0;
  double self_us = 0;
  int64_t count = 0;

  void Add(double time_us) { *this += {time_us, time_us, 1}; }
  Total& operator+=(const Total& other) {
    us += other.us;
    self_us += other.self_us;
    count += other.count;
    return *this;
  }
};
using Totals = std::map<std::string, Total>;

// Self time leaves out the operators that are nested in one, on its thread.
Totals OperatorTotals(const Profile& profile);
Totals KernelTotals(const Profile& profile);
// By self time.
std::vector<std::pair<std::string, Total>> Largest(const Totals& totals, size_t most);

// The host spans that `wanted` accepts and that lie in no other such span of their thread.
class Outermost {
 public:
  Outermost(const Profile& profile, const std::function<bool(const Span&)>& wanted);
  // The framework's own operators, such as aten::mm.
  static Outermost Operators(const Profile& profile);

  const std::vector<const Span*>& spans() const { return spans_; }
  // The index of the one that was running at `time`.
  std::optional<size_t> At(Ns time) const;

 private:
  std::vector<const Span*> spans_;
};

// "allreduce" for hcom_allReduce__586_0_1, ncclKernel_AllReduce_RING_LL_Sum_float or
// gloo:all_reduce.
std::string CollectiveType(const std::string& name);

}  // namespace npud::analysis
