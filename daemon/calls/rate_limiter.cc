#include "daemon/calls/rate_limiter.h"

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include "common/base/text.h"
#include "daemon/system/counters.h"

namespace npud {
namespace {

constexpr size_t kMaxLoggedRequestBytes = 1000;
constexpr size_t kMaxIdleBuckets = 256;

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
    spdlog::info("request from {}: {}", Printable(caller.name),
                 Printable(Trim(request.substr(0, kMaxLoggedRequestBytes))));
    return absl::OkStatus();
  }
  ++GlobalCounters().refused_over_limit;
  ++bucket.refusals;
  if (now >= bucket.next_warning) {
    bucket.next_warning = now + std::chrono::seconds(1);
    spdlog::warn("refused {}: over --max-request-rate ({} times since this was last said)",
                 Printable(caller.name), std::exchange(bucket.refusals, 0));
  }
  return absl::ResourceExhaustedError(
      absl::StrCat(caller.name, " is over npud's limit of ", rate_,
                   " requests a second; ask less often, or raise its --max-request-rate"));
}

}  // namespace npud
