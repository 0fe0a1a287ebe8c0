// What jobs send: dynolog's datagrams, and the shim's messages.
#include "fuzz/targets.h"
#include "ipc/fabric.h"
#include "ipc/message.h"

void npud::fuzz::Datagram(std::string_view bytes) {
  using namespace npud::ipc;
  if (fabric::Decode(bytes) && bytes.size() < fabric::kHeaderBytes) std::abort();
  const auto message = Message::Decode(bytes);
  if (message && Message::Decode(message->Encode()) != message) std::abort();
}
