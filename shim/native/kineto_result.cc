#include "shim/native/kineto_result.h"

#include "shim/native/own_memory.h"
#include "shim/native/parking.h"
#include "shim/native/torch_symbols.h"

namespace npud::shim {
namespace {

constexpr char kClass[] = "_ZN5torch8autograd8profiler14ProfilerResult";
#if _GLIBCXX_USE_CXX11_ABI
constexpr char kSave[] = "4saveERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";
#else
constexpr char kSave[] = "4saveERKSs";
#endif

template <typename Function>
bool Find(const char* member, Function& function) {
  function = TorchSymbol<Function>(std::string(kClass) + member);
  return function != nullptr;
}

}  // namespace

std::optional<KinetoResult> KinetoResult::From(void* object, uint64_t start_ns) {
  if (start_ns == 0 || ReadWord(reinterpret_cast<uintptr_t>(object)) != start_ns)
    return std::nullopt;
  KinetoResult result;
  result.object_ = object;
  const bool found =
      Find(kSave, result.save_) && Find("D1Ev", result.destroy_) && Find("C1Ev", result.construct_);
  return found ? std::optional(result) : std::nullopt;
}

bool KinetoResult::Save(const std::string& path) const {
  const Parkable parkable(reinterpret_cast<const void*>(save_));
  try {
    save_(object_, path);
    return true;
  } catch (...) {
    return false;
  }
}

void KinetoResult::Clear() const {
  const Parkable parkable(reinterpret_cast<const void*>(destroy_));
  destroy_(object_);
  construct_(object_);
}

}  // namespace npud::shim
