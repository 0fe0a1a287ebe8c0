#include "shim/native/kineto_state.h"

#include "shim/native/torch_symbols.h"

namespace npud::shim {
namespace {

template <typename Function>
Function* StateFunction(const char* member) {
  return TorchSymbol<Function*>(std::string("_ZN5torch8profiler4impl17ProfilerStateBase") + member);
}

auto* PushFunction() { return StateFunction<void(KinetoState &&)>("4pushEOSt10shared_ptrIS2_E"); }

}  // namespace

KinetoState PopKineto() {
  auto* const pop = StateFunction<KinetoState(bool global)>("3popEb");
  if (pop == nullptr || PushFunction() == nullptr) return nullptr;
  try {
    return pop(false);
  } catch (const std::exception&) {
    return nullptr;  // Other state of the thread lies on top of the profiler's.
  }
}

KinetoState DetachKineto() {
  auto* const remove_callback = StateFunction<void(void*)>("14removeCallbackEv");
  KinetoState state = remove_callback != nullptr ? PopKineto() : nullptr;
  if (state) remove_callback(state.get());
  return state;
}

void AttachKineto(KinetoState state) { PushFunction()(std::move(state)); }

}  // namespace npud::shim
