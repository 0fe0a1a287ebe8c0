#include "daemon/calls/rate_limiter.h"

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>

#include "common/base/text.h"
#include "daemon/system/counters.h"

namespace npud {
namespace {

constexpr size_t kMaxLoggedRequestBytes = 1000;
constexpr size_t kMaxIdleBuckets = 256;

bool IsReadOnly(std::string_view request) {
  return std::ranges::any_of(
      std::array{"Get", "List", "Health.", "dyno getStatus ", "dyno getVersion "},
      [&](const char* prefix) { return request.starts_with(prefix); });
}

void LogRepeats(const std::string& line, int64_t repeats) {
  spdlog::info("{} ({} times since this was last logged)", line, repeats);
}

}  // namespace

absl::Status RateLimiter::Admit(const Caller& caller, const std::string& request) {
  const Time now = host_.Now();
  const std::lock_guard lock(mutex_);
  if (buckets_.size() > kMaxIdleBuckets) {
    std::erase_if(buckets_, [&](const auto& each) { return each.second.paid_until < now; });
  }
  Bucket& bucket = buckets_[caller.name];
  const Time paid_until =
      std::max(bucket.paid_until, now) + std::chrono::nanoseconds(std::chrono::seconds(1)) / rate_;
  if (paid_until <= now + std::chrono::seconds(kBurstSeconds)) {
    bucket.paid_until = paid_until;
    Log(caller, request, now);
    return absl::OkStatus();
  }
  ++GlobalCounters().refused_over_limit;
  ++bucket.refusals;
  if (now >= bucket.next_warning) {
    bucket.next_warning = now + std::chrono::seconds(1);
    spdlog::warn("refused {}: over --max-request-rate ({} times since this was last logged)",
                 Printable(caller.name), std::exchange(bucket.refusals, 0));
  }
  return absl::ResourceExhaustedError(absl::StrCat(
      caller.name, " is over npud's limit of ", rate_,
      " requests per second; send fewer requests, or raise npud's --max-request-rate"));
}

void RateLimiter::Log(const Caller& caller, const std::string& request, Time now) {
  const std::string line = absl::StrCat("request from ", Printable(caller.name), ": ",
                                        Printable(Trim(request.substr(0, kMaxLoggedRequestBytes))));
  if (const auto known = reads_.find(line); known != reads_.end()) {
    Read& read = known->second;
    ++read.repeats;
    if (now - read.logged < kRepeatPeriod) return;
    LogRepeats(line, read.repeats);
    read = {now};
    return;
  }
  spdlog::info("{}", line);
  if (!IsReadOnly(request)) return;
  if (reads_.size() == kMaxRememberedReads) {
    const auto oldest =
        std::ranges::min_element(reads_, {}, [](const auto& each) { return each.second.logged; });
    if (oldest->second.repeats > 0) LogRepeats(oldest->first, oldest->second.repeats);
    reads_.erase(oldest);
  }
  reads_[line] = {now};
}

}  // namespace npud
