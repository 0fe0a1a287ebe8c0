// What jobs send: dynolog's datagrams, and the shim's messages.
#include "common/dyno/fabric.h"
#include "ipc/message.h"
#include "tests/fuzz/targets.h"

void npud::fuzz::Datagram(std::string_view bytes) {
  using namespace npud::ipc;
  if (dyno::fabric::Decode(bytes) && bytes.size() < dyno::fabric::kHeaderBytes) std::abort();
  const auto message = Message::Decode(bytes);
  if (message && Message::Decode(message->Encode()) != message) std::abort();
}
