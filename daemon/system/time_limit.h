#pragma once

#include <spdlog/spdlog.h>

#include <condition_variable>
#include <cstdlib>
#include <string>
#include <thread>

#include "daemon/system/log.h"

namespace npud {

// Ends the process with `error` and exit code 1, unless it is destroyed in time. Nothing less frees
// a thread from a file system that hangs.
class TimeLimit {
 public:
  TimeLimit(std::chrono::seconds limit, std::string error)
      : thread_([limit, error = std::move(error)](const std::stop_token& stop) {
          std::mutex mutex;
          std::unique_lock lock(mutex);
          std::condition_variable_any wake;
          if (wake.wait_for(lock, stop, limit, [&] { return stop.stop_requested(); })) return;
          spdlog::error("{}", error);
          FlushLog();
          std::_Exit(1);
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace npud
