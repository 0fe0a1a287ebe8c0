// Tells communication from computing by name, where a profiler files both as kernels or operators.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace npud::analysis {

// `more` has further parts of such names. Letter case and underscores do not count.

// For a kernel. One that both computes and communicates counts, since it holds the wait for peers.
bool IsCommunication(std::string_view name, const std::vector<std::string>& more = {});
// For an operator on the CPU.
bool IsWaitForCommunication(std::string_view name, const std::vector<std::string>& more = {});
// For a kernel that sends tokens to experts, or gathers them again.
bool IsExpertExchange(std::string_view name);

}  // namespace npud::analysis
