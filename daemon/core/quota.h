#pragma once

#include <map>
#include <memory>

#include "daemon/core/process.h"

namespace npud {

// Counts something that each user may have only so many of.
class Quota {
 public:
  // Gives its place back when the last copy is destroyed, on any thread.
  using Ticket = std::shared_ptr<const void>;

  explicit Quota(size_t per_user) : per_user_(per_user) {}

  // Null if the user is at the limit.
  Ticket Take(uid_t user) {
    if (IsFull(user)) return nullptr;
    Ticket ticket = tickets_[user].lock();
    if (!ticket) tickets_[user] = ticket = std::make_shared<bool>();
    return ticket;
  }

  bool IsFull(uid_t user) const {
    const auto found = tickets_.find(user);
    return found != tickets_.end() && std::cmp_greater_equal(found->second.use_count(), per_user_);
  }

 private:
  size_t per_user_;
  std::map<uid_t, std::weak_ptr<const void>> tickets_;
};

}  // namespace npud
