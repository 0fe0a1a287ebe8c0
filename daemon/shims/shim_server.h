// Connects shims to the core.
#pragma once

#include <map>
#include <memory>

#include "daemon/core/coordinator.h"
#include "daemon/files/held_files.h"
#include "daemon/records/ended_records.h"
#include "daemon/system/event_loop.h"

namespace npud {

class ShimServer {
 public:
  ShimServer(EventLoop& loop, Coordinator& core, HeldFiles& held_files, EndedRecords& ended);
  ~ShimServer();

  void Accept(UniqueFd socket);

 private:
  class Connection;
  // A socket on which a job hands over a capture's files, or its parser those and its verdict.
  struct Handover;

  void AddHandover(const ProcessIdentity& owner, const std::string& capture_id, bool is_parser,
                   UniqueFd socket);
  void ReadHandover(int fd);

  EventLoop& loop_;
  Coordinator& core_;
  HeldFiles& held_files_;
  EndedRecords& ended_;
  Quota handover_quota_;
  std::map<int, std::unique_ptr<Connection>> connections_;  // By descriptor.
  std::map<int, std::unique_ptr<Handover>> handovers_;
};

}  // namespace npud
