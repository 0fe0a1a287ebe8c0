// Every request passes here first, whatever its protocol.
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "daemon/core/process.h"

namespace npud {

// Given a description of one caller's request, says whether to serve it. The description starts
// with the name of the method.
using Admission = std::function<absl::Status(const std::string& request)>;

// Logs who asked for what, and holds each caller to a rate of its own. Thread-safe.
class RateLimiter {
 public:
  // A caller that has been quiet may make this many seconds' worth of requests at once.
  static constexpr int kBurstSeconds = 5;
  // A caller's identical read-only requests are logged once in this time, with their count.
  static constexpr std::chrono::minutes kRepeatPeriod{10};
  // Past this many different ones, the one that was logged longest ago is forgotten.
  static constexpr size_t kMaxRememberedReads = 1024;

  RateLimiter(const Host& host, int requests_per_second)
      : host_(host), rate_(requests_per_second) {}

  // RESOURCE_EXHAUSTED past the rate. Those are logged once a second, with their count.
  absl::Status Admit(const Caller& caller, const std::string& request);
  Admission For(const Caller& caller) {
    return [this, caller](const std::string& request) { return Admit(caller, request); };
  }

 private:
  struct Bucket {
    Time paid_until;  // Each request moves it on by 1 / rate.
    Time next_warning;
    int64_t refusals = 0;
  };
  struct Read {
    Time logged;
    int64_t repeats = 0;  // Since then.
  };

  void Log(const Caller& caller, const std::string& request, Time now);

  const Host& host_;
  const int rate_;
  std::mutex mutex_;
  std::map<std::string, Bucket> buckets_;  // By the caller's name.
  std::map<std::string, Read> reads_;      // By the line in the log.
};

}  // namespace npud
