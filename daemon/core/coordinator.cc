#include "daemon/core/coordinator.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/api/agreement.h"
#include "common/api/capture_state.h"
#include "common/api/peers.h"
#include "common/api/roster.h"
#include "common/api/status.h"
#include "common/api/validate.h"
#include "common/request/output_roots.h"
#include "common/request/trace.h"
#include "daemon/core/monitors.h"

namespace npud {
namespace {

// A start time from a client whose clock is a little behind still counts as now.
constexpr int64_t kStartTimeSlackMs = 1000;
constexpr size_t kMaxReasonBytes = 500;

}  // namespace

Coordinator::Coordinator(const Host& host, std::function<void(const std::string&)> on_change,
                         Policy policy)
    : host_(host),
      policy_(std::move(policy)),
      instance_(NewCaptureId()),
      processes_(host, policy_.max_processes_per_user),
      on_change_(std::move(on_change)) {}

void Coordinator::RemoveProcess(ProcessId id, Departure departure) {
  const Process* process = processes_.Find(id);
  if (process == nullptr) return;
  const auto [first, last] = captures_of_process_.equal_range(id);
  for (auto entry = first; entry != last; ++entry) {
    const auto capture = captures_.find(entry->second);
    if (capture == captures_.end()) continue;
    Rank* rank = FindRank(process->identity, capture->second.name_in_jobs);
    if (rank == nullptr || rank->process != id) continue;
    rank->process = 0;
    OnDeparture(capture->second, *rank, departure);
    on_change_(entry->second);
  }
  captures_of_process_.erase(id);
  processes_.Remove(id);
}

void Coordinator::OnReport(ProcessId id, RankReport report) {
  Process* process = processes_.Find(id);
  if (process == nullptr || (report.result.state() == v1::PENDING && !report.result.indirect()))
    return;
  const bool finished = IsOver(report.result);
  const bool is_busy = !finished && !report.result.parsing();
  if (is_busy) {
    process->latest_capture_id = process->capture_id = report.capture_id;
    process->capture_state = report.result.state();
  } else if (process->capture_id == report.capture_id) {
    process->capture_id.clear();
  }

  if (report.own) return;
  Rank* rank = FindRank(process->identity, report.capture_id);
  if (rank == nullptr) rank = AdoptRank(*process, report);
  if (rank == nullptr) return;
  const Capture& capture = captures_.at(KeyInJobs(rank->uid, report.capture_id));
  if (is_busy) process->latest_capture_id = capture.header.id();
  if (IsOver(rank->result) && !rank->presumed_dead) return;
  // A shim answers a name that it knows with its old report, also if this daemon has forgotten it.
  if (const auto created = report.origin.created_unix_ms;
      created && !capture.ranks_before_restart && *created != capture.header.created_unix_ms()) {
    End(rank->result, v1::REFUSED,
        "the process has had an earlier capture with this id; use a new id");
    rank->presumed_dead = false;
    return on_change_(capture.key);
  }
  if (rank->process != id) {
    rank->process = id;
    captures_of_process_.emplace(id, capture.key);
    if (capture.cancelled) process->link->Cancel(report.capture_id);
  }
  if (finished) {
    const auto [first, last] = captures_of_process_.equal_range(id);
    const auto entry =
        std::find_if(first, last, [&](const auto& pair) { return pair.second == capture.key; });
    if (entry != last) captures_of_process_.erase(entry);
  }
  rank->presumed_dead = false;
  rank->result = std::move(report.result);
  if (finished || rank->awaited_round <= report.round) rank->awaited_round.reset();
  Identify(*process, rank->result);
  on_change_(capture.key);
}

void Coordinator::AttachParser(const ProcessIdentity& owner, const std::string& capture_id) {
  if (Rank* rank = FindRank(owner, capture_id)) rank->parser_attached = true;
}

void Coordinator::DetachParser(const ProcessIdentity& owner, const std::string& capture_id,
                               const std::optional<v1::RankResult>& verdict) {
  Rank* rank = FindRank(owner, capture_id);
  if (rank == nullptr) return;
  rank->parser_attached = false;
  if (verdict && IsFinal(verdict->state()) && rank->result.parsing()) {
    rank->result.clear_parsing();
    rank->result.MergeFrom(*verdict);
  } else if (rank->process == 0 && rank->result.parsing()) {
    EndWithoutReport(*rank, "");
  }
  on_change_(KeyInJobs(owner.uid, capture_id));
}

v1::HostStatus Coordinator::Status(const Caller& caller, bool step_times) const {
  v1::HostStatus status = processes_.Status(caller, step_times);
  std::map<std::pair<std::string, int64_t>, std::pair<int64_t, int64_t>> windows;
  for (const auto& [process, key] : captures_of_process_) {
    const auto found = captures_.find(key);
    if (found == captures_.end()) continue;
    const Capture& capture = found->second;
    const ProcessIdentity& who = processes_.Find(process)->identity;
    const auto index = capture.rank_of_instance.find({who.uid, who.instance});
    if (index == capture.rank_of_instance.end()) continue;
    const v1::RankResult& result = capture.ranks[index->second].result;
    if (!result.has_start_step()) continue;
    windows[{capture.name_in_jobs, who.pid}] = {
        result.start_step(), result.start_step() + capture.header.options().iterations()};
  }
  for (v1::Process& process : *status.mutable_processes()) {
    const auto window = windows.find({process.capture_id(), process.pid()});
    if (window == windows.end()) continue;
    process.set_start_step(window->second.first);
    process.set_stop_step(window->second.second);
  }
  return status;
}

absl::StatusOr<Selection> Coordinator::Choose(const Caller& caller, const v1::Selector& selector,
                                              Purpose purpose) const {
  return Select(selector, processes_.VisibleTo(caller), caller, host_, purpose);
}

absl::StatusOr<Coordinator::Plan> Coordinator::MakePlan(const Caller& caller,
                                                        v1::StartCaptureRequest& request) const {
  auto checked = Normalize(request);
  if (!checked.ok()) return checked.status();
  auto selection = Choose(caller, request.selector(), Purpose::kCapture);
  if (const Capture* own = FindOwn(caller, request.id())) {
    const absl::Status same = CheckRepeat(*own, request, selection.value_or(Selection()).processes);
    if (!same.ok()) return same;
    return Plan{*std::move(checked), own};
  }
  const v1::TraceOptions& options = request.options();
  const int64_t late_ms = host_.NowUnixMs() - options.profile_start_time();
  if (options.has_profile_start_time() && late_ms > kStartTimeSlackMs) {
    return absl::FailedPreconditionError(
        absl::StrCat("--profile-start-time passed ", late_ms / 1000,
                     " s ago by this host's clock; give milliseconds since the epoch, or 0"));
  }
  if (!selection.ok()) return selection.status();
  return Plan{*std::move(checked), nullptr, *std::move(selection)};
}

absl::StatusOr<v1::Capture> Coordinator::Preview(const Caller& caller,
                                                 v1::StartCaptureRequest request) const {
  const auto plan = MakePlan(caller, request);
  if (!plan.ok()) return plan.status();
  if (plan->repeated != nullptr) return GetByKey(caller, plan->repeated->key);
  v1::Capture preview;
  preview.set_daemon(instance_);
  for (const Process* process : plan->selection.processes) Identify(*process, *preview.add_ranks());
  return preview;
}

absl::StatusOr<std::string> Coordinator::Start(const Caller& caller,
                                               v1::StartCaptureRequest request) {
  const auto plan = MakePlan(caller, request);
  if (!plan.ok()) return plan.status();
  const auto& [checked, repeated, selection] = *plan;
  if (repeated != nullptr) return repeated->key;

  const std::string id = request.has_id() ? request.id() : NewCaptureId();
  const std::vector<const Process*>& chosen = selection.processes;
  const bool jobs_know_id = std::ranges::any_of(
      chosen, [&](const Process* each) { return !KeyInJobs(each->identity.uid, id).empty(); });
  Capture& capture = AddCapture(NewKey(id, !jobs_know_id), id, chosen.front()->identity.uid);
  capture.name_in_jobs = jobs_know_id ? capture.key : id;
  capture.requester = caller.name;
  capture.request_digest = DigestOf(request);
  const v1::TraceOptions& options = request.options();
  *capture.header.mutable_options() = options;
  if (request.has_roster()) *capture.header.mutable_roster() = request.roster();
  NoteAskedRanks(request.selector(), capture.header);
  capture.header.set_requester(caller.name);
  capture.header.set_created_unix_ms(host_.NowUnixMs());
  if (request.has_reason()) {
    capture.header.set_reason(ValidUtf8(request.reason().substr(0, kMaxReasonBytes)));
  }
  for (const auto* list : {&checked.warnings, &selection.warnings}) {
    for (const std::string& warning : *list) capture.header.add_warnings(warning);
  }
  if (const auto warning = processes_.LimitWarning(caller)) capture.header.add_warnings(*warning);
  ArmRanks(capture, chosen, request, checked.options);
  for (const auto& [pid, reason] : selection.unreachable_pids) {
    Rank& rank = capture.ranks.emplace_back(Rank{.uid = caller.uid});
    rank.result.set_host(host_.Name());
    rank.result.set_pid(pid);
    End(rank.result, v1::REFUSED, reason);
  }
  AddDeadline(capture, Awaited::kAnswer, kAnswerTimeout);
  if (options.has_timeout_s()) {
    const std::chrono::milliseconds timeout(static_cast<int64_t>(options.timeout_s() * 1000));
    AddDeadline(capture, Awaited::kStop, timeout + kSilenceTimeout);
  }
  on_change_(capture.key);
  return capture.key;
}

absl::StatusOr<std::string> Coordinator::Release(const Caller& caller,
                                                 const v1::ReleaseRequest& request) {
  auto key = Find(caller, request.id());
  if (!key.ok()) return key;
  Capture& capture = captures_.at(*key);
  if (request.has_roster() && capture.requester == caller.name) {
    if (absl::Status status = CheckRoster(request.roster()); !status.ok()) return status;
    *capture.header.mutable_roster() = request.roster();
    on_change_(*key);
  }
  if (request.round() <= capture.header.release_round()) return key;
  if (Owners(caller, *key).size() != capture.ranks.size()) {
    return absl::PermissionDeniedError("the capture also has other users' ranks");
  }
  capture.header.set_release_round(request.round());
  std::map<std::tuple<std::string, std::string, std::string>, std::optional<int64_t>> steps;
  for (const auto& start : request.starts()) {
    steps[PeersOf(start)] = start.has_step() ? std::optional(start.step()) : std::nullopt;
  }
  for (Rank& rank : capture.ranks) {
    const Process* process = processes_.Find(rank.process);
    auto step = steps.find(PeersOf(rank.result));
    // An older client knows no roles.
    if (step == steps.end()) step = steps.find({rank.result.job(), "", ""});
    if (process == nullptr || step == steps.end() || IsOver(rank.result)) continue;
    process->link->Release(capture.name_in_jobs, step->second, request.round());
    AwaitAnswer(rank, request.round());
  }
  AddDeadline(capture, Awaited::kAnswer, kAnswerTimeout);
  return key;
}

bool Coordinator::IsAnswered(const std::string& key) const {
  const auto found = captures_.find(key);
  if (found == captures_.end()) return true;
  const std::vector<Rank>& ranks = found->second.ranks;
  // Those that were asked last answer last.
  return std::none_of(ranks.rbegin(), ranks.rend(), std::mem_fn(&Rank::OwesAnswer));
}

bool Coordinator::Rank::OwesAnswer() const {
  if (IsOver(result) || IsPastRecording(result.state())) return false;
  return (awaited_round && process != 0) || (result.state() == v1::PENDING && !result.indirect());
}

absl::StatusOr<v1::Capture> Coordinator::Get(const Caller& caller, const std::string& id) const {
  const auto key = Find(caller, id);
  return key.ok() ? GetByKey(caller, *key) : key.status();
}

absl::StatusOr<v1::Capture> Coordinator::GetByKey(const Caller& caller,
                                                  const std::string& key) const {
  if (const auto found = captures_.find(key); found != captures_.end()) {
    if (auto view = View(caller, found->second)) return *std::move(view);
  }
  return absl::NotFoundError(
      "the record of this capture was removed to make space for newer ones; see 'npuctl captures'");
}

absl::StatusOr<std::string> Coordinator::Cancel(const Caller& caller, const std::string& id,
                                                bool is_whole) {
  auto key = Find(caller, id);
  if (!key.ok()) return key;
  Capture& capture = captures_.at(*key);
  if (!is_whole && Owners(caller, *key).size() == capture.ranks.size()) capture.cancelled = true;
  on_change_(*key);
  for (const Rank& rank : capture.ranks) {
    const Process* process = processes_.Find(rank.process);
    if (process != nullptr && caller.Sees(rank.uid) && !IsOver(rank.result)) {
      is_whole ? process->link->Finish(capture.name_in_jobs)
               : process->link->Cancel(capture.name_in_jobs);
    }
  }
  if (!is_whole) AddDeadline(capture, Awaited::kStop, kSilenceTimeout);
  return key;
}

v1::CaptureList Coordinator::List(const Caller& caller) const {
  v1::CaptureList list;
  for (const std::string& key : capture_order_) {
    if (auto view = View(caller, captures_.at(key))) *list.add_captures() = *std::move(view);
  }
  return list;
}

std::vector<uid_t> Coordinator::Owners(const Caller& caller, const std::string& key) const {
  std::vector<uid_t> owners;
  for (const Rank& rank : captures_.at(key).ranks) {
    if (caller.Sees(rank.uid)) owners.push_back(rank.uid);
  }
  return owners;
}

absl::StatusOr<v1::Capture> Coordinator::SetMonitor(const Caller& caller,
                                                    v1::MonitorOptions options) {
  const auto checked = Normalize(options);
  if (!checked.ok()) return checked.status();
  if (!options.log_file().empty()) {
    const auto inside = request::CheckInsideRoots(options.log_file(), policy_.output_roots);
    if (!inside.ok()) return absl::PermissionDeniedError(inside.error());
  }
  v1::Capture relayed;
  for (const Process* plugin : processes_.Plugins(caller)) {
    v1::RankResult& result = *relayed.add_ranks();
    Identify(*plugin, result);
    const absl::Status status = RelayToMonitor(*plugin, *checked, processes_);
    End(result, status.ok() ? v1::PENDING : v1::REFUSED, ErrorText(status));
    result.set_indirect(true);
    result.set_unconfirmed(status.ok());
  }
  if (relayed.ranks().empty()) {
    return absl::NotFoundError(
        "no job with msMonitor's plugin is connected; start npud as the job's user with "
        "--enable-ipc-monitor, and start the job with MSMONITOR_USE_DAEMON=1");
  }
  relayed.set_state(OverallState(relayed));
  return relayed;
}

Coordinator::Capture& Coordinator::AddCapture(const std::string& key, const std::string& id,
                                              uid_t owner) {
  while (captures_.size() >= kMaxSettledCaptures && ForgetAnOldCapture()) {
  }
  capture_order_.push_back(key);
  capture_order_of_owner_[owner].push_back(key);
  captures_of_id_.emplace(id, key);
  Capture& capture = captures_[key];
  capture.key = key;
  capture.header.set_id(id);
  capture.header.set_daemon(instance_);
  return capture;
}

Coordinator::Rank& Coordinator::AddRank(Capture& capture, const Process& process) {
  capture_of_name_in_jobs_[{process.identity.uid, capture.name_in_jobs}] = capture.key;
  capture.rank_of_instance[{process.identity.uid, process.identity.instance}] =
      capture.ranks.size();
  Rank& rank = capture.ranks.emplace_back(Rank{.uid = process.identity.uid});
  Identify(process, rank.result);
  rank.result.set_state(v1::PENDING);
  return rank;
}

void Coordinator::Identify(const Process& process, v1::RankResult& result) const {
  result.set_host(host_.Name());
  result.set_pid(process.identity.pid);
  result.set_job(process.job);
  result.set_backend(process.facts.backend);
  if (!process.facts.role.empty()) result.set_role(process.facts.role);
  if (!process.group.empty()) result.set_group(process.group);
  if (process.identity.kind == LinkKind::kPlugin) return;
  result.set_rank(process.rank());
  if (process.facts.world_size) result.set_world_size(*process.facts.world_size);
}

Coordinator::Rank* Coordinator::FindRank(const ProcessIdentity& owner,
                                         const std::string& capture_id) {
  const auto capture = captures_.find(KeyInJobs(owner.uid, capture_id));
  if (capture == captures_.end()) return nullptr;
  const auto index = capture->second.rank_of_instance.find({owner.uid, owner.instance});
  if (index == capture->second.rank_of_instance.end()) return nullptr;
  return &capture->second.ranks[index->second];
}

std::optional<v1::Capture> Coordinator::View(const Caller& caller, const Capture& capture) const {
  if (!capture.IsVisibleTo(caller)) return std::nullopt;
  v1::Capture view = capture.header;
  view.set_id(IdFor(caller, capture));
  // They tell of other users' jobs.
  if (!caller.sees_all_jobs && caller.name != capture.requester) {
    view.clear_roster();
    view.clear_all_ranks();
    view.clear_rank_list();
  }
  for (const Rank& rank : capture.ranks) {
    if (!caller.Sees(rank.uid)) continue;
    v1::RankResult& result = *view.add_ranks() = rank.result;
    const Process* process = processes_.Find(rank.process);
    if (process == nullptr || IsPastRecording(result.state())) continue;
    if (rank.OwesAnswer()) {
      result.set_state(v1::PENDING);
      result.clear_indirect();
    } else if (auto pace = processes_.PaceOf(*process)) {
      *result.mutable_pace() = *std::move(pace);
    }
  }
  if (capture.ranks_before_restart > std::ssize(capture.ranks)) {
    view.set_unreported_ranks(*capture.ranks_before_restart - std::ssize(capture.ranks));
  }
  view.set_state(OverallState(view));
  return view;
}

}  // namespace npud
