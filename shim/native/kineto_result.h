// Saves and frees a PyTorch trace without the GIL.
//
// PyTorch's Python binding holds the GIL for both, which stops training however they are
// scheduled, and forking is unsafe in a process that holds an accelerator. The C++ methods behind
// the binding are exported and know nothing of Python, so they are called directly.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace npud::shim {

class KinetoResult {
 public:
  // `object` is believed to be a torch::autograd::profiler::ProfilerResult that began at
  // `start_ns`. Returns nothing unless it is seen to be, and the loaded PyTorch has the methods.
  static std::optional<KinetoResult> From(void* object, uint64_t start_ns);

  // Returns false if PyTorch threw.
  bool Save(const std::string& path) const;

  // Leaves the object empty, for Python to free later.
  void Clear() const;

 private:
  void* object_ = nullptr;
  void (*save_)(void*, const std::string&) = nullptr;
  void (*destroy_)(void*) = nullptr;
  void (*construct_)(void*) = nullptr;
};

}  // namespace npud::shim
