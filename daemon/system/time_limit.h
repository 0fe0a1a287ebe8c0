#pragma once

#include <spdlog/spdlog.h>

#include <cstdlib>
#include <future>
#include <string>
#include <thread>

#include "daemon/system/log.h"

namespace npud {

// Ends the process with `error` and exit code 1, unless it is destroyed in time. Nothing less frees
// a thread from a file system that hangs.
class TimeLimit {
 public:
  TimeLimit(std::chrono::seconds limit, std::string error)
      : thread_([limit, error = std::move(error), ended = ended_.get_future()] {
          // Not a wait on a stop token: libstdc++'s can return false at once after a stop.
          if (ended.wait_for(limit) == std::future_status::ready) return;
          spdlog::error("{}", error);
          FlushLog();
          std::_Exit(1);
        }) {}
  ~TimeLimit() { ended_.set_value(); }

 private:
  std::promise<void> ended_;
  std::jthread thread_;
};

}  // namespace npud
