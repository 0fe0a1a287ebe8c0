// The coordinator's part for what an id means: one request of one user.
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/api/file_chunks.h"
#include "common/api/roster.h"
#include "common/api/status.h"
#include "daemon/core/coordinator.h"

namespace npud {
namespace {

constexpr size_t kDigestBytes = 16;
// With a random ending, a key is still short enough for a shim to take as an id.
constexpr size_t kMaxKeyPrefixBytes = 53;

}  // namespace

bool Coordinator::Capture::IsVisibleTo(const Caller& caller) const {
  return std::ranges::any_of(ranks, [&](const Rank& rank) { return caller.Sees(rank.uid); });
}

absl::StatusOr<std::string> Coordinator::Find(const Caller& caller, const std::string& id) const {
  if (!id.empty()) {
    const auto capture = FindById(caller, id);
    if (!capture.ok()) return capture.status();
    return (*capture)->key;
  }
  for (auto newest = capture_order_.rbegin(); newest != capture_order_.rend(); ++newest) {
    if (captures_.at(*newest).IsVisibleTo(caller)) return *newest;
  }
  return absl::NotFoundError("there is no capture yet; start one with 'npuctl nputrace'");
}

bool Coordinator::IsIdTaken(const Caller& caller, const std::string& id) const {
  return FindOwn(caller, id) != nullptr;
}

const Coordinator::Capture* Coordinator::FindOwn(const Caller& caller,
                                                 const std::string& id) const {
  const Capture* claimed = nullptr;
  for (auto [at, end] = captures_of_id_.equal_range(id); at != end; ++at) {
    const Capture& capture = captures_.at(at->second);
    if (!capture.IsVisibleTo(caller)) continue;
    if (capture.requester != caller.name && !capture.requester.empty()) continue;
    // What this daemon or its state file knows comes before what a job says.
    if (!capture.ranks_before_restart) return &capture;
    if (claimed == nullptr || claimed->requester.empty()) claimed = &capture;
  }
  return claimed;
}

absl::StatusOr<const Coordinator::Capture*> Coordinator::FindById(const Caller& caller,
                                                                  const std::string& id) const {
  const size_t mark = id.find('@');
  std::map<std::string, const Capture*> found;  // By the id that tells it from the others.
  bool all_rebuilt = true;
  for (auto [at, end] = captures_of_id_.equal_range(id.substr(0, mark)); at != end; ++at) {
    const Capture& capture = captures_.at(at->second);
    const std::string full_id = capture.header.id() + "@" + capture.requester;
    if (capture.IsVisibleTo(caller) && (mark == std::string::npos || full_id == id)) {
      found.emplace(full_id, &capture);
      all_rebuilt &= capture.ranks_before_restart.has_value();
    }
  }
  // A job cannot hide a capture behind one that it says is the caller's.
  const Capture* own = FindOwn(caller, id);
  if (own != nullptr && (all_rebuilt || !own->ranks_before_restart)) return own;
  if (found.size() == 1) return found.begin()->second;
  if (found.size() > 1) {
    std::vector<std::string> ids;
    for (const auto& [full_id, capture] : found) ids.push_back(Printable(full_id));
    return absl::FailedPreconditionError("several users have a capture '" + id +
                                         "'; specify one of " + Join(ids, ", "));
  }
  // A job's messages, and `status`, give the key where that is the capture's name in jobs.
  if (const auto by_key = captures_.find(id);
      by_key != captures_.end() && by_key->second.IsVisibleTo(caller)) {
    return &by_key->second;
  }
  return absl::NotFoundError("there is no capture '" + Printable(id) + "'; see 'npuctl captures'");
}

std::string Coordinator::IdFor(const Caller& caller, const Capture& capture) const {
  const std::string& id = capture.header.id();
  if (captures_of_id_.count(id) <= 1 || FindById(caller, id).value_or(nullptr) == &capture) {
    return id;
  }
  return id + "@" + capture.requester;
}

std::string Coordinator::KeyInJobs(uid_t user, const std::string& name_in_jobs) const {
  const auto found = capture_of_name_in_jobs_.find({user, name_in_jobs});
  return found != capture_of_name_in_jobs_.end() ? found->second : "";
}

std::string Coordinator::NewKey(const std::string& id, bool plain) const {
  if (plain && !captures_.contains(id)) return id;
  return id.substr(0, kMaxKeyPrefixBytes) + "-" + NewCaptureId();
}

std::string Coordinator::DigestOf(const v1::StartCaptureRequest& request) {
  Sha256 digest;
  for (const std::string& part :
       {request.options().SerializeAsString(), request.selector().SerializeAsString(),
        request.roster().hosts_digest()}) {
    digest.Add(absl::StrCat(part.size(), ":", part));
  }
  return digest.Finish().substr(0, kDigestBytes);
}

std::string Coordinator::MemoOf(const Capture& capture) {
  daemon::Memo memo;
  memo.set_id(capture.header.id());
  memo.set_requester(capture.requester);
  memo.set_request_digest(capture.request_digest);
  if (capture.header.has_roster()) *memo.mutable_roster() = WithoutHosts(capture.header.roster());
  return memo.SerializeAsString();
}

absl::Status Coordinator::CheckRepeat(const Capture& capture,
                                      const v1::StartCaptureRequest& request,
                                      const std::vector<const Process*>& chosen) {
  const auto refuse = [&](const char* why) {
    return absl::AlreadyExistsError(
        absl::StrCat("the id ", request.id(), " belongs to another request", why,
                     "; use a new id, or see its result with 'npuctl wait ", request.id(), "'"));
  };
  const v1::Capture& header = capture.header;
  if (header.has_options() &&
      header.options().SerializeAsString() != request.options().SerializeAsString()) {
    return refuse(", with other options");
  }
  std::set<int64_t> pids;
  for (const Rank& rank : capture.ranks) pids.insert(rank.result.pid());
  const auto was_chosen = [&](const Process* each) { return pids.contains(each->identity.pid); };
  const int64_t same = std::ranges::count_if(chosen, was_chosen);
  if (capture.request_digest.empty()) {
    // An older daemon's record has no selector, and an older shim's report has no options either.
    if (header.has_options() && same == std::ssize(pids) && same == std::ssize(chosen)) {
      return absl::OkStatus();
    }
    return refuse(", from before npud restarted, which may have had other options or targets");
  }
  if (capture.request_digest != DigestOf(request)) {
    return refuse(header.has_options() ? ", with other targets or hosts"
                                       : ", with other options, targets or hosts");
  }
  return same > 0 || chosen.empty() ? absl::OkStatus() : refuse(", to other processes");
}

}  // namespace npud
