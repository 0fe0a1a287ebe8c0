#include "daemon/core/coordinator.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/api/agreement.h"
#include "common/api/capture_state.h"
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

void Coordinator::RemoveProcess(ProcessId id) {
  const Process* process = processes_.Find(id);
  if (process == nullptr) return;
  const auto [first, last] = captures_of_process_.equal_range(id);
  for (auto entry = first; entry != last; ++entry) {
    Rank* rank = FindRank(process->identity, entry->second);
    if (rank == nullptr || rank->process != id) continue;
    rank->process = 0;
    EndWithoutReport(*rank);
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
  if (!finished && !report.result.parsing()) {
    process->latest_capture_id = process->capture_id = report.capture_id;
    process->capture_state = report.result.state();
  } else if (process->capture_id == report.capture_id) {
    process->capture_id.clear();
  }

  if (report.own) return;
  Rank* rank = FindRank(process->identity, report.capture_id);
  if (rank == nullptr) rank = AdoptRank(*process, report);
  if (rank == nullptr || (IsOver(rank->result) && !rank->presumed_dead)) return;
  if (rank->process != id) {
    rank->process = id;
    captures_of_process_.emplace(id, report.capture_id);
    if (captures_[report.capture_id].cancelled) process->link->Cancel(report.capture_id);
  }
  if (finished) {
    const auto [first, last] = captures_of_process_.equal_range(id);
    const auto entry = std::find_if(
        first, last, [&](const auto& pair) { return pair.second == report.capture_id; });
    if (entry != last) captures_of_process_.erase(entry);
  }
  rank->presumed_dead = false;
  rank->result = std::move(report.result);
  if (finished || rank->awaited_round <= report.round) rank->awaited_round.reset();
  Identify(*process, rank->result);
  on_change_(report.capture_id);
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
  } else if (rank->process == 0) {
    EndWithoutReport(*rank);
  }
  on_change_(capture_id);
}

v1::HostStatus Coordinator::Status(const Caller& caller, bool step_times) const {
  v1::HostStatus status = processes_.Status(caller, step_times);
  std::map<std::pair<std::string, int64_t>, int64_t> starts;
  for (const auto& [process, id] : captures_of_process_) {
    const auto capture = captures_.find(id);
    if (capture == captures_.end()) continue;
    const ProcessIdentity& who = processes_.Find(process)->identity;
    const auto index = capture->second.rank_of_instance.find({who.uid, who.instance});
    if (index == capture->second.rank_of_instance.end()) continue;
    const Rank& rank = capture->second.ranks[index->second];
    if (rank.result.has_start_step()) starts[{id, who.pid}] = rank.result.start_step();
  }
  for (v1::Process& process : *status.mutable_processes()) {
    const auto start = starts.find({process.capture_id(), process.pid()});
    if (start == starts.end()) continue;
    process.set_start_step(start->second);
    process.set_stop_step(start->second +
                          captures_.at(process.capture_id()).header.options().iterations());
  }
  return status;
}

absl::StatusOr<Selection> Coordinator::Choose(const Caller& caller,
                                              const v1::Selector& selector) const {
  return Select(selector, processes_.VisibleTo(caller), caller, host_);
}

absl::StatusOr<std::string> Coordinator::Start(const Caller& caller,
                                               v1::StartCaptureRequest request) {
  const auto checked = Normalize(request);
  if (!checked.ok()) return checked.status();
  const std::string id = request.has_id() ? request.id() : NewCaptureId();
  const v1::TraceOptions& options = request.options();
  if (const auto known = captures_.find(id); known != captures_.end()) {
    const Capture& capture = known->second;
    const bool same = capture.ranks_before_restart ||
                      capture.header.options().SerializeAsString() == options.SerializeAsString();
    if (same && View(caller, capture)) return id;
    return absl::AlreadyExistsError("the id " + id + " belongs to another request; use a new one");
  }
  const int64_t late_ms = host_.NowUnixMs() - options.profile_start_time();
  if (options.has_profile_start_time() && late_ms > kStartTimeSlackMs) {
    return absl::FailedPreconditionError(
        absl::StrCat("--profile-start-time passed ", late_ms / 1000,
                     " s ago by this host's clock; give milliseconds since the epoch, or 0"));
  }
  const auto selection = Choose(caller, request.selector());
  if (!selection.ok()) return selection.status();

  const std::vector<const Process*>& chosen = selection->processes;
  Capture& capture = AddCapture(id, chosen.empty() ? caller.uid : chosen.front()->identity.uid);
  *capture.header.mutable_options() = options;
  capture.header.set_requester(caller.name);
  capture.header.set_created_unix_ms(host_.NowUnixMs());
  if (request.has_reason()) {
    capture.header.set_reason(ValidUtf8(request.reason().substr(0, kMaxReasonBytes)));
  }
  for (const auto* list : {&checked->warnings, &selection->warnings}) {
    for (const std::string& warning : *list) capture.header.add_warnings(warning);
  }
  if (const auto warning = processes_.LimitWarning(caller)) capture.header.add_warnings(*warning);
  ArmRanks(capture, chosen, request, checked->options);
  for (const auto& [pid, reason] : selection->unreachable_pids) {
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
  on_change_(id);
  return id;
}

absl::StatusOr<std::string> Coordinator::Release(const Caller& caller,
                                                 const v1::ReleaseRequest& request) {
  const auto view = Get(caller, request.id());
  if (!view.ok()) return view.status();
  if (request.round() <= view->release_round()) return view->id();
  Capture& capture = captures_.at(view->id());
  if (view->ranks_size() != std::ssize(capture.ranks)) {
    return absl::PermissionDeniedError("the capture also has other users' ranks");
  }
  capture.header.set_release_round(request.round());
  std::map<std::string, std::optional<int64_t>> steps;
  for (const auto& start : request.starts()) {
    steps[start.job()] = start.has_step() ? std::optional(start.step()) : std::nullopt;
  }
  for (Rank& rank : capture.ranks) {
    const Process* process = processes_.Find(rank.process);
    const auto step = steps.find(rank.result.job());
    if (process == nullptr || step == steps.end() || IsOver(rank.result)) continue;
    process->link->Release(view->id(), step->second, request.round());
    AwaitAnswer(rank, request.round());
  }
  AddDeadline(capture, Awaited::kAnswer, kAnswerTimeout);
  return view->id();
}

bool Coordinator::IsAnswered(const std::string& id) const {
  const auto found = captures_.find(id);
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
  if (id.empty()) {
    for (auto newest = capture_order_.rbegin(); newest != capture_order_.rend(); ++newest) {
      if (auto view = View(caller, captures_.at(*newest))) return *std::move(view);
    }
    return absl::NotFoundError("there is no capture yet; start one with 'npuctl nputrace'");
  }
  if (const auto found = captures_.find(id); found != captures_.end()) {
    if (auto view = View(caller, found->second)) return *std::move(view);
  }
  return absl::NotFoundError("there is no capture '" + Printable(id) + "'; see 'npuctl captures'");
}

absl::StatusOr<std::string> Coordinator::Cancel(const Caller& caller, const std::string& id) {
  const auto view = Get(caller, id);
  if (!view.ok()) return view.status();
  Capture& capture = captures_.at(view->id());
  if (view->ranks_size() == std::ssize(capture.ranks)) capture.cancelled = true;
  on_change_(view->id());
  for (const Rank& rank : capture.ranks) {
    const Process* process = processes_.Find(rank.process);
    if (process != nullptr && caller.Sees(rank.uid) && !IsOver(rank.result)) {
      process->link->Cancel(view->id());
    }
  }
  AddDeadline(capture, Awaited::kStop, kSilenceTimeout);
  return view->id();
}

v1::CaptureList Coordinator::List(const Caller& caller) const {
  v1::CaptureList list;
  for (const std::string& id : capture_order_) {
    if (auto view = View(caller, captures_.at(id))) *list.add_captures() = *std::move(view);
  }
  return list;
}

std::vector<uid_t> Coordinator::Owners(const Caller& caller, const std::string& id) const {
  std::vector<uid_t> owners;
  for (const Rank& rank : captures_.at(id).ranks) {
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
        "no job with msMonitor's plugin is connected; start npud with --enable-ipc-monitor, as "
        "the job's user, and the job with MSMONITOR_USE_DAEMON=1");
  }
  relayed.set_state(OverallState(relayed));
  return relayed;
}

Coordinator::Capture& Coordinator::AddCapture(const std::string& id, uid_t owner) {
  while (captures_.size() >= kMaxSettledCaptures && ForgetAnOldCapture()) {
  }
  capture_order_.push_back(id);
  capture_order_of_owner_[owner].push_back(id);
  Capture& capture = captures_[id];
  capture.header.set_id(id);
  capture.header.set_daemon(instance_);
  return capture;
}

Coordinator::Rank& Coordinator::AddRank(Capture& capture, const Process& process) {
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
  if (process.identity.kind == LinkKind::kPlugin) return;
  result.set_rank(process.rank());
  if (process.facts.world_size) result.set_world_size(*process.facts.world_size);
}

Coordinator::Rank* Coordinator::FindRank(const ProcessIdentity& owner,
                                         const std::string& capture_id) {
  const auto capture = captures_.find(capture_id);
  if (capture == captures_.end()) return nullptr;
  const auto index = capture->second.rank_of_instance.find({owner.uid, owner.instance});
  if (index == capture->second.rank_of_instance.end()) return nullptr;
  return &capture->second.ranks[index->second];
}

Coordinator::Rank* Coordinator::AdoptRank(const Process& process, const RankReport& report) {
  if (!request::CheckId(report.capture_id).ok()) return nullptr;
  if (!captures_.contains(report.capture_id)) {
    Capture& rebuilt = AddCapture(report.capture_id, process.identity.uid);
    rebuilt.ranks_before_restart = std::max<int64_t>(report.origin.rank_count, 1);
    // A job cannot make its capture the newest for good.
    if (const auto created = report.origin.created_unix_ms) {
      rebuilt.header.set_created_unix_ms(std::min(*created, host_.NowUnixMs()));
      PutNewestInOrder();
    }
    rebuilt.header.add_warnings("npud restarted; this is what the ranks have reported since");
  }
  Capture& capture = captures_[report.capture_id];
  if (std::ssize(capture.ranks) >= capture.ranks_before_restart.value_or(0)) return nullptr;
  return &AddRank(capture, process);
}

void Coordinator::ArmRanks(Capture& capture, const std::vector<const Process*>& processes,
                           const v1::StartCaptureRequest& request,
                           const request::OptionSet& options) {
  const std::string& id = capture.header.id();
  const bool hold = request.hold() || (processes.size() > 1 && NeedsAgreement(request.options()));
  const std::vector<const Process*> monitors = RunningMonitors(processes_);
  const bool uses_device = WantsAccelerator(capture.header.options());
  std::map<std::string, const Process*> device_holders;
  for (const Process* process : processes_.VisibleTo({.sees_all_jobs = true})) {
    if (process->capture_id.empty()) continue;
    // The options of a job's own capture are not known here.
    const auto held = captures_.find(process->capture_id);
    if (held == captures_.end() || WantsAccelerator(held->second.header.options())) {
      device_holders[process->facts.device] = process;
    }
  }
  const auto inside = request::CheckInsideRoots(request.options().log_file(), policy_.output_roots);
  ArmOrder order{.capture_id = id,
                 .origin = {std::ssize(processes), capture.header.created_unix_ms()},
                 .hold = hold,
                 .options = &options,
                 .selector = &request.selector(),
                 .options_for_shim = request::ForJob(options),
                 .output_roots = policy_.output_roots};
  for (const Process* process : processes) {
    Rank& rank = AddRank(capture, *process);
    if (!inside.ok() && !process->facts.confines_output) {
      End(rank.result, v1::REFUSED, inside.error());
      continue;
    }
    if (uses_device && IsMonitored(*process, monitors)) {
      End(rank.result, v1::REFUSED,
          "npu-monitor is running in its job; end it with 'npuctl npu-monitor --npu-monitor-stop'");
      continue;
    }
    if (uses_device && !process->facts.device.empty()) {
      const Process* holder =
          device_holders.try_emplace(process->facts.device, process).first->second;
      if (holder != process) {
        End(rank.result, v1::REFUSED,
            absl::StrCat("its device takes one capture at a time, and pid ", holder->identity.pid,
                         " (rank ", holder->rank(), ") has it; wait for capture ",
                         holder->capture_id, ", choose with ", "--pids, or use --activities CPU"));
        continue;
      }
    }
    order.pid = process->identity.pid;
    if (!process->link->Arm(order)) {
      End(rank.result, v1::FAILED, "the process is not taking requests; is it stopped?");
      continue;
    }
    rank.process = process->id;
    AwaitAnswer(rank, 0);
    captures_of_process_.emplace(process->id, id);
    if (Process* record = processes_.Find(process->id); record->capture_id.empty()) {
      record->latest_capture_id = record->capture_id = id;
      record->capture_state = v1::PENDING;
    }
  }
}

std::optional<v1::Capture> Coordinator::View(const Caller& caller, const Capture& capture) const {
  v1::Capture view = capture.header;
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
  if (view.ranks().empty()) return std::nullopt;
  if (capture.ranks_before_restart > std::ssize(capture.ranks)) {
    view.set_unreported_ranks(*capture.ranks_before_restart - std::ssize(capture.ranks));
  }
  view.set_state(OverallState(view));
  return view;
}

}  // namespace npud
