#include "ipc/protocol.h"

#include <algorithm>

namespace npud::ipc {
namespace {

struct CapabilityEntry {
  Capability capability;
  std::string_view name;
  bool is_implied = false;  // For a peer that names none.
};
constexpr CapabilityEntry kCapabilities[] = {
    {Capability::kSteps, "steps", true},   {Capability::kCapture, "capture", true},
    {Capability::kStacks, "stacks", true}, {Capability::kFiles, "files", true},
    {Capability::kRecord, "record"},       {Capability::kFinish, "finish"}};

const CapabilityEntry& EntryOf(Capability capability) {
  return *std::ranges::find(kCapabilities, capability, &CapabilityEntry::capability);
}

}  // namespace

std::string_view NameOf(State state) {
  return std::ranges::find(kStates, state, &std::pair<State, const char*>::first)->second;
}

std::optional<State> StateNamed(std::string_view name) {
  for (const auto& [state, its_name] : kStates) {
    if (its_name == name) return state;
  }
  return std::nullopt;
}

bool IsFinal(State state) {
  return state == State::kDone || state == State::kPartial || state == State::kFailed ||
         state == State::kCancelled || state == State::kRefused;
}

std::string_view NameOf(Capability capability) { return EntryOf(capability).name; }

bool Offers(const Strings& capabilities, Capability wanted) {
  if (capabilities.empty()) return EntryOf(wanted).is_implied;
  return std::ranges::count(capabilities, NameOf(wanted)) > 0;
}

}  // namespace npud::ipc
