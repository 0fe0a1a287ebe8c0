// Runs the target that NPUD_FUZZ_TARGET names.
#include <map>

#include "tests/fuzz/targets.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace npud::fuzz;
  static const std::map<std::string, void (*)(std::string_view)> targets = {
      {"config", Config}, {"daemon", Daemon}, {"datagram", Datagram},
      {"flags", Flags},   {"frame", Frame},   {"profile", Profile},
      {"record", Record}, {"shim", Shim},     {"text", Text}};
  static const auto target = targets.at(std::getenv("NPUD_FUZZ_TARGET"));
  target({data, size});
  return 0;
}
