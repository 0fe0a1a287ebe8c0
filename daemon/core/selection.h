// Decides which processes a request means.
#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <string>
#include <vector>

#include "daemon/core/process.h"

namespace npud {

struct Selection {
  std::vector<const Process*> processes;
  std::map<int64_t, std::string> unreachable_pids;  // Named in --pids, each with the reason.
  std::vector<std::string> warnings;
};

// A capture leaves out the processes that run no model, unless they are named.
enum class Purpose { kWatch, kCapture };

// `visible` holds the processes that `caller` may see. NOT_FOUND, with the reason, if the
// selection would be empty.
absl::StatusOr<Selection> Select(const v1::Selector& selector,
                                 const std::vector<const Process*>& visible, const Caller& caller,
                                 const Host& host, Purpose purpose = Purpose::kWatch);

}  // namespace npud
