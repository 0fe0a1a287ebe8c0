// What jobs send: dynolog's datagrams, and the shim's messages.
#include <cstdlib>

#include "ipc/fabric.h"
#include "ipc/message.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace npud::ipc;
  const std::string_view bytes(data, size);
  if (fabric::Decode(bytes) && size < fabric::kHeaderBytes) std::abort();
  const auto message = Message::Decode(bytes);
  if (message && Message::Decode(message->Encode()) != message) std::abort();
  return 0;
}
