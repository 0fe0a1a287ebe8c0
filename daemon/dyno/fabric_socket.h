// One of dynolog's datagram addresses. Nothing here blocks, whatever a job does.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "common/api/status.h"
#include "common/base/unique_fd.h"
#include "common/dyno/fabric.h"
#include "daemon/system/own_file.h"

namespace npud {

class FabricSocket {
 public:
  struct Received {
    std::optional<dyno::fabric::Datagram> datagram;  // Nothing if it is malformed.
    ucred sender{};                                  // From the kernel.
    sockaddr_un address{};
    socklen_t address_size = 0;
  };

  // A `name` that begins with '@' is abstract. ALREADY_EXISTS if another daemon has it.
  static absl::StatusOr<std::unique_ptr<FabricSocket>> Bind(const std::string& name, mode_t mode);

  int fd() const { return socket_.get(); }
  // Nothing once the queue is empty.
  std::optional<Received> Receive();
  // Returns whether the reply is now in the sender's queue.
  bool Reply(const Received& to, const std::string& bytes);

 private:
  FabricSocket(std::string name, UniqueFd socket);

  std::string name_;
  UniqueFd socket_;
  std::optional<OwnFile> file_;  // Unless the name is abstract.
  // Unread replies count against the buffer of the socket that sent them. When that is full they
  // go from a fresh one beside it: clients look only at the kind and the folder of the address.
  UniqueFd spare_;
};

}  // namespace npud
