#include "shim/native/kineto_result.h"

#include <dlfcn.h>
#include <fcntl.h>

#include "common/base/unique_fd.h"

namespace npud::shim {
namespace {

// A mangled name spells out the signature and the string ABI, so a PyTorch that differs in either
// has no such symbol.
constexpr char kClass[] = "_ZN5torch8autograd8profiler14ProfilerResult";
#if _GLIBCXX_USE_CXX11_ABI
constexpr char kSave[] = "4saveERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";
#else
constexpr char kSave[] = "4saveERKSs";
#endif

// Reads through a pipe, where a bad address is an error and not a crash.
std::optional<uint64_t> ReadWord(const void* address) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return std::nullopt;
  const UniqueFd output(ends[0]);
  const UniqueFd input(ends[1]);
  uint64_t word = 0;
  if (write(input.get(), address, sizeof word) != sizeof word ||
      read(output.get(), &word, sizeof word) != sizeof word) {
    return std::nullopt;
  }
  return word;
}

template <typename Function>
bool Find(void* library, const char* member, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, (std::string(kClass) + member).c_str()));
  return function != nullptr;
}

}  // namespace

std::optional<KinetoResult> KinetoResult::From(void* object, uint64_t start_ns) {
  if (start_ns == 0 || ReadWord(object) != start_ns) return std::nullopt;
  void* library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return std::nullopt;
  KinetoResult result;
  result.object_ = object;
  const bool found = Find(library, kSave, result.save_) && Find(library, "D1Ev", result.destroy_) &&
                     Find(library, "C1Ev", result.construct_);
  dlclose(library);
  return found ? std::optional(result) : std::nullopt;
}

bool KinetoResult::Save(const std::string& path) const {
  try {
    save_(object_, path);
    return true;
  } catch (...) {
    return false;
  }
}

void KinetoResult::Clear() const {
  destroy_(object_);
  construct_(object_);
}

}  // namespace npud::shim
