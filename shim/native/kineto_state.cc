#include "shim/native/kineto_state.h"

#include <cstdlib>
#include <vector>

#include "shim/native/torch_symbols.h"

namespace npud::shim {
namespace {

template <typename Function>
Function* StateFunction(const char* member) {
  return TorchSymbol<Function*>(std::string("_ZN5torch8profiler4impl17ProfilerStateBase") + member);
}

auto* PushFunction() { return StateFunction<void(KinetoState &&)>("4pushEOSt10shared_ptrIS2_E"); }

}  // namespace

KinetoState PopKineto(bool of_all_threads) {
  auto* const pop = StateFunction<KinetoState(bool global)>("3popEb");
  if (pop == nullptr || PushFunction() == nullptr) return nullptr;
  try {
    return pop(of_all_threads);
  } catch (const std::exception&) {
    return nullptr;  // Other state of the thread lies on top of the profiler's.
  }
}

KinetoState DetachKineto(bool of_all_threads) {
  auto* const remove_callback = StateFunction<void(void*)>("14removeCallbackEv");
  KinetoState state = remove_callback != nullptr ? PopKineto(of_all_threads) : nullptr;
  if (state) remove_callback(state.get());
  return state;
}

void AttachKineto(KinetoState state) { PushFunction()(std::move(state)); }

KinetoState PeekKineto() {
  KinetoState state = PopKineto();
  if (state) AttachKineto(state);
  return state;
}

void GrowArena(int64_t bytes) {
  constexpr int64_t kStep = 120 << 10;  // A larger block would get a mapping of its own.
  using Block = std::unique_ptr<void, decltype(&std::free)>;
  thread_local Block last(nullptr, std::free);  // While it is in use, the arena cannot shrink.
  std::vector<Block> blocks;
  for (int64_t grown = 0; grown < bytes; grown += kStep) {
    blocks.emplace_back(std::malloc(kStep), std::free);
  }
  if (!blocks.empty()) last = std::move(blocks.back());
}

}  // namespace npud::shim
