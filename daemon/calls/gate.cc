#include "daemon/calls/gate.h"

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include "common/base/text.h"
#include "daemon/system/counters.h"

namespace npud {
namespace {

constexpr size_t kMaxLoggedRequestBytes = 1000;
constexpr size_t kMaxIdleAccounts = 256;

}  // namespace

absl::Status Gate::Admit(const Caller& caller, const std::string& request) {
  const Time now = host_.Now();
  const std::lock_guard lock(mutex_);
  if (accounts_.size() > kMaxIdleAccounts) {
    std::erase_if(accounts_, [&](const auto& each) { return each.second.paid_until < now; });
  }
  Account& account = accounts_[caller.name];
  const Time paid_until =
      std::max(account.paid_until, now) + std::chrono::nanoseconds(std::chrono::seconds(1)) / rate_;
  if (paid_until <= now + std::chrono::seconds(kBurstSeconds)) {
    account.paid_until = paid_until;
    spdlog::info("request from {}: {}", Printable(caller.name),
                 Printable(Trim(request.substr(0, kMaxLoggedRequestBytes))));
    return absl::OkStatus();
  }
  ++TheCounters().refused_over_limit;
  ++account.refusals;
  if (now >= account.next_complaint) {
    account.next_complaint = now + std::chrono::seconds(1);
    spdlog::warn("refused {}: over --max-request-rate ({} times since this was last said)",
                 Printable(caller.name), std::exchange(account.refusals, 0));
  }
  return absl::ResourceExhaustedError(
      absl::StrCat(caller.name, " is over npud's limit of ", rate_,
                   " requests a second; ask less often, or raise its --max-request-rate"));
}

}  // namespace npud
