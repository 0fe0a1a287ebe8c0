// Turns a rule that is due into one capture on all of its hosts.
//
// Every host has the rule, and any may notice first. The first host of the rule's list that
// answers allots the capture's number, so firings at the same moment make one capture. Only the
// rule's leaders can do that, and they give the list of all hosts to the one that fires.
#pragma once

#include "certs/credentials.h"
#include "daemon/calls/core_client.h"
#include "daemon/calls/rate_limiter.h"
#include "daemon/rules/rule_store.h"

namespace npud {

// Thread-safe. Its calls block.
class RuleRunner {
 public:
  // A frame on the TCP port that starts with this holds a PeerRequest.
  static constexpr std::string_view kFramePrefix = "npud-peer\n";

  // Without certificates, other daemons are reached on plain ports.
  RuleRunner(CoreClient& core, RuleStore& rules, const certs::Credentials& credentials)
      : core_(core), rules_(rules), credentials_(credentials) {}

  // What goes wrong is noted in the rule.
  void Fire(daemon::StoredRule stored, const std::string& job, const std::string& reason);

  // The reply to a frame from another daemon.
  std::string AnswerFrame(const Caller& caller, std::string_view frame, const Admission& admit);

 private:
  using Answer = absl::StatusOr<daemon::PeerReply>;

  // Returns false if another host knows the rule to be cancelled.
  bool CatchUp(const daemon::StoredRule& stored);
  // Completes the rule's list of hosts from its leaders, beginning with `leader`.
  absl::Status FetchHosts(daemon::StoredRule& stored, int leader);
  absl::StatusOr<v1::Capture> Arm(const daemon::StoredRule& stored,
                                  const daemon::PeerRequest& request, const std::string& id);
  Answer Serve(const daemon::StoredRule& stored, const daemon::PeerRequest& request);
  Answer Ask(const daemon::StoredRule& stored, int host, const daemon::PeerRequest& request);
  // Asks each host that is still in `answers`, many at a time. A release takes along the host's
  // share of `roster`.
  void AskAll(const daemon::StoredRule& stored, const daemon::PeerRequest& request, int except,
              std::vector<Answer>& answers, const v1::Roster* roster = nullptr);

  CoreClient& core_;
  RuleStore& rules_;
  const certs::Credentials& credentials_;
};

}  // namespace npud
