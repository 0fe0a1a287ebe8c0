#include "daemon/rules/rule_runner.h"

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include <future>

#include "common/api/agreement.h"
#include "common/api/rules.h"
#include "common/dyno/exchange.h"
#include "common/net/dial.h"
#include "common/net/tcp.h"
#include "daemon/rules/rule_roster.h"

namespace npud {
namespace {

constexpr std::chrono::seconds kPeerConnectTimeout{2};
constexpr std::chrono::seconds kPeerAnswerTimeout{6};
constexpr size_t kMaxNamedHosts = 5;
// Not all of them: every host may be firing at once.
constexpr int kComparedHosts = 3;
// Each takes a descriptor, and the daemon's jobs need theirs.
constexpr size_t kMaxPeerCallsInFlight = 512;
constexpr size_t kDescriptorsPerPeerCall = 4;

net::Async<daemon::PeerReply> AskPeer(const v1::Rule::Host& host, const certs::TlsContext* tls,
                                      const daemon::PeerRequest& request) {
  auto stream =
      co_await net::Dial(host.address(), host.port(), host.node(), tls, kPeerConnectTimeout);
  if (!stream.ok()) co_return absl::UnavailableError(ErrorText(stream.status()));
  const std::string frame = std::string(RuleRunner::kFramePrefix) + request.SerializeAsString();
  const auto body = co_await dyno::ExchangeFrames(*stream, frame, kPeerAnswerTimeout);
  if (!body.ok()) co_return absl::UnavailableError(ErrorText(body.status()));
  daemon::PeerReply reply;
  if (!reply.ParseFromString(*body) || !reply.has_code()) {
    co_return absl::UnavailableError("what answers there is not an npud that knows rules");
  }
  if (reply.has_capture()) reply.mutable_capture()->clear_roster();  // This host has made it.
  if (reply.code() == 0) co_return reply;
  co_return absl::Status(static_cast<absl::StatusCode>(reply.code()), ValidUtf8(reply.error()));
}

// As many as fit well into a frame.
daemon::PeerReply ListHosts(const v1::Rule& rule, int first) {
  daemon::PeerReply reply;
  size_t bytes = 0;
  for (int i = std::max(first, 0); i < rule.hosts_size() && bytes < dyno::kMaxFrameBytes / 2; ++i)
    bytes += (*reply.add_hosts() = rule.hosts(i)).ByteSizeLong();
  return reply;
}

v1::Capture Combined(const std::vector<absl::StatusOr<daemon::PeerReply>>& answers) {
  v1::Capture whole;
  for (const auto& answer : answers) {
    if (answer.ok()) whole.MergeFrom(answer->capture());
  }
  return whole;
}

std::string DescribeFailures(const v1::Rule& rule,
                             const std::vector<absl::StatusOr<daemon::PeerReply>>& answers) {
  std::vector<std::string> failures;
  for (int i = 0; i < std::ssize(answers); ++i) {
    if (answers[i].ok()) continue;
    const std::string host = rule.hosts().empty()
                                 ? "this host"
                                 : net::JoinHostPort(rule.hosts(i).address(), rule.hosts(i).port());
    failures.push_back(host + " (" + ErrorText(answers[i].status()) + ")");
  }
  if (const size_t count = failures.size(); count > kMaxNamedHosts) {
    failures.resize(kMaxNamedHosts);
    failures.push_back(absl::StrCat(count - kMaxNamedHosts, " more"));
  }
  return Join(failures, ", ");
}

}  // namespace

void RuleRunner::Fire(daemon::StoredRule stored, const std::string& job,
                      const std::string& reason) {
  const v1::Rule& rule = stored.rule();
  if (const absl::Status status = HostCountOf(rule) > 1 ? net::StartIoThread() : absl::OkStatus();
      !status.ok()) {
    return rules_.NoteError(KeyOf(stored), "it could not fire: " + ErrorText(status));
  }
  if (!CatchUp(stored)) return;
  daemon::PeerRequest request;
  request.set_rule(rule.id());
  *request.mutable_tally() = rules_.TallyOf(KeyOf(stored));
  request.set_job(job);
  request.set_reason(reason);
  std::vector<Answer> answers(std::min(HostCountOf(rule), kRuleLeaders), daemon::PeerReply());
  auto asked_at = std::chrono::steady_clock::now();
  int first = 0;
  for (; first < std::ssize(answers); ++first) {
    asked_at = std::chrono::steady_clock::now();
    answers[first] = Ask(stored, first, request);
    if (answers[first].ok()) break;
    if (absl::IsAborted(answers[first].status())) return;
  }
  if (first == std::ssize(answers)) {
    return rules_.NoteError(KeyOf(stored),
                            "it could not fire on " + DescribeFailures(rule, answers));
  }
  if (const absl::Status status = FetchHosts(stored, first); !status.ok()) {
    return rules_.NoteError(KeyOf(stored),
                            "it could not get its list of hosts: " + ErrorText(status));
  }
  answers.resize(HostCountOf(rule), daemon::PeerReply());
  request.set_number(answers[first]->number());
  const std::string id = RuleCaptureId(rule.id(), request.number());
  spdlog::info("rule {}: fired capture {}: {}", rule.id(), id, reason);
  AskAll(stored, request, first, answers);
  const v1::Capture armed = Combined(answers);
  const v1::Roster roster = RosterOf(rule, answers);
  Agree(armed, asked_at, [&](const v1::ReleaseRequest& release) {
    *request.mutable_release() = release;
    AskAll(stored, request, -1, answers, &roster);
    return Combined(answers);
  });
  std::string lacking = DescribeFailures(rule, answers);
  if (lacking.empty()) lacking = DescribeAbsentRanks(armed);
  if (!lacking.empty()) rules_.NoteError(KeyOf(stored), "capture " + id + " lacks " + lacking);
}

std::string RuleRunner::AnswerFrame(const Caller& caller, std::string_view frame,
                                    const Admission& admit) {
  daemon::PeerRequest request;
  const bool is_whole = request.ParseFromString(std::string(frame.substr(kFramePrefix.size())));
  absl::Status status = admit("FireRule " + request.ShortDebugString());
  if (!is_whole) status.Update(absl::InvalidArgumentError("the request is damaged"));
  const auto stored = status.ok() ? rules_.FindShared(caller, request.rule()) : status;
  const Answer answer = stored.ok() ? Serve(*stored, request) : stored.status();
  daemon::PeerReply reply = answer.value_or(daemon::PeerReply());
  reply.set_code(answer.status().raw_code());
  reply.set_error(ErrorText(answer.status()));
  return reply.SerializeAsString();
}

RuleRunner::Answer RuleRunner::Serve(const daemon::StoredRule& stored,
                                     const daemon::PeerRequest& request) {
  const v1::Rule& rule = stored.rule();
  if (rule.request().selector().has_job() && !request.job().empty() &&
      request.job() != rule.request().selector().job()) {
    return absl::PermissionDeniedError("the rule is for another job");
  }
  if (request.has_hosts_from()) return ListHosts(rule, request.hosts_from());
  daemon::PeerReply reply;
  rules_.Adopt(KeyOf(stored), request.tally());
  *reply.mutable_tally() = rules_.TallyOf(KeyOf(stored));
  if (request.only_compare()) return reply;
  const auto number =
      request.has_release() ? request.number() : rules_.Count(KeyOf(stored), request.number());
  if (!number.ok()) return number.status();
  reply.set_number(*number);
  const std::string id = RuleCaptureId(rule.id(), *number);
  v1::ReleaseRequest release = request.release();
  release.set_id(id);
  auto capture =
      request.has_release() ? core_.Release(AuthorOf(stored), release) : Arm(stored, request, id);
  // The number is spent by now, so a failure here does not stop the firing.
  if (capture.ok()) {
    for (const v1::RankResult& rank : capture->ranks()) {
      if (rank.state() != v1::REFUSED && rank.state() != v1::FAILED) continue;
      rules_.NoteError(KeyOf(stored), absl::StrCat("capture ", id, " lacks rank ", rank.rank(),
                                                   ": ", rank.error()));
      break;
    }
    *reply.mutable_capture() = *std::move(capture);
  } else if (!absl::IsNotFound(capture.status())) {
    reply.set_arming_error(ErrorText(capture.status()));
    rules_.NoteError(KeyOf(stored), reply.arming_error());
  }
  return reply;
}

absl::StatusOr<v1::Capture> RuleRunner::Arm(const daemon::StoredRule& stored,
                                            const daemon::PeerRequest& request,
                                            const std::string& id) {
  if (core_.OnLoop([&] { return core_.core().IsIdTaken(AuthorOf(stored), id); })) {
    const auto at_once = [](const v1::Capture&) { return true; };
    const auto other = core_.Follow(AuthorOf(stored), id, at_once, [] { return false; });
    if (other.ok() && other->reason() == request.reason() &&
        other->created_unix_ms() >= stored.rule().progress().created_unix_ms()) {
      return absl::NotFoundError("the rule has this host under two names");
    }
    return absl::AlreadyExistsError("capture " + id + " was not taken: another has that id");
  }
  v1::StartCaptureRequest start = stored.rule().request();
  start.set_id(id);
  start.set_hold(true);
  start.mutable_roster()->Clear();
  start.mutable_roster()->set_host_count(HostCountOf(stored.rule()));
  start.set_reason(request.reason());
  if (!request.job().empty()) start.mutable_selector()->set_job(request.job());
  return core_.Start(AuthorOf(stored), start);
}

bool RuleRunner::CatchUp(const daemon::StoredRule& stored) {
  const v1::Rule& rule = stored.rule();
  daemon::PeerRequest request;
  request.set_rule(rule.id());
  request.set_only_compare(true);
  std::vector<Answer> answers(std::min(rule.hosts_size(), kComparedHosts), daemon::PeerReply());
  AskAll(stored, request, rule.own_host(), answers);
  for (const Answer& answer : answers) {
    if (!answer.ok()) continue;
    rules_.Adopt(KeyOf(stored), answer->tally());
    if (answer->tally().cancelled()) {
      rules_.Cancel(KeyOf(stored), "another host").IgnoreError();
      return false;
    }
  }
  return true;
}

absl::Status RuleRunner::FetchHosts(daemon::StoredRule& stored, int leader) {
  v1::Rule& rule = *stored.mutable_rule();
  daemon::PeerRequest request;
  request.set_rule(rule.id());
  request.set_only_compare(true);  // All that an older daemon would understand of it.
  while (rule.hosts_size() < rule.host_count()) {
    request.set_hosts_from(rule.hosts_size());
    const Answer answer = Ask(stored, leader, request);
    if (answer.ok() && !answer->hosts().empty()) {
      rule.mutable_hosts()->MergeFrom(answer->hosts());
    } else if (++leader == kRuleLeaders) {
      return answer.ok() ? absl::NotFoundError("none of its first hosts has it") : answer.status();
    }
  }
  return absl::OkStatus();
}

RuleRunner::Answer RuleRunner::Ask(const daemon::StoredRule& stored, int host,
                                   const daemon::PeerRequest& request) {
  const v1::Rule& rule = stored.rule();
  if (rule.hosts().empty() || host == rule.own_host()) return Serve(stored, request);
  const auto tls = credentials_.Current();
  return net::Await(AskPeer(rule.hosts(host), tls ? &tls->peer : nullptr, request));
}

void RuleRunner::AskAll(const daemon::StoredRule& stored, const daemon::PeerRequest& request,
                        int except, std::vector<Answer>& answers, const v1::Roster* roster) {
  const v1::Rule& rule = stored.rule();
  const auto request_for = [&](int host) {
    daemon::PeerRequest own = request;
    if (roster != nullptr && roster->has_host_count()) {
      *own.mutable_release()->mutable_roster() = ShareOf(*roster, host);
    }
    return own;
  };
  std::vector<int> peers;
  std::optional<int> self;
  for (int host = 0; host < std::ssize(answers); ++host) {
    if (host == except || !answers[host].ok()) continue;
    if (request.has_release() && !answers[host]->has_capture()) continue;
    if (rule.hosts().empty() || host == rule.own_host()) {
      self = host;
    } else {
      peers.push_back(host);
    }
  }
  const auto tls = credentials_.Current();
  const certs::TlsContext* peer_tls = tls ? &tls->peer : nullptr;
  const std::function<net::Task(size_t)> ask = [&](size_t i) -> net::Task {
    const daemon::PeerRequest own = request_for(peers[i]);
    answers[peers[i]] = co_await AskPeer(rule.hosts(peers[i]), peer_tls, own);
  };
  const size_t width =
      std::min(net::DescriptorLimit() / kDescriptorsPerPeerCall, kMaxPeerCallsInFlight);
  std::future<void> asked;
  if (!peers.empty()) asked = net::Spawn([&] { return net::ForEach(peers.size(), width, ask); });
  if (self) answers[*self] = Serve(stored, request_for(*self));
  if (asked.valid()) asked.wait();
}

}  // namespace npud
