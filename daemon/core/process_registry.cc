#include "daemon/core/process_registry.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "daemon/core/step_times.h"

namespace npud {
namespace {

constexpr int kMaxLauncherDepth = 8;
constexpr double kLeastLongStepSeconds = 5;
// A detached actor outlives its job, and may die later for a reason of its own.
constexpr std::chrono::minutes kLongestShutdown{5};

v1::Pace ToPace(const StepReader::Progress& progress, Time now) {
  v1::Pace pace;
  pace.set_step(progress.step);
  if (progress.between_steps) pace.set_between_steps(true);
  if (progress.step_seconds) pace.set_step_seconds(*progress.step_seconds);
  if (progress.last_step && *progress.last_step <= now)
    pace.set_seconds_since_step(std::chrono::duration<double>(now - *progress.last_step).count());
  return pace;
}

void DescribeProgress(const StepReader& steps, const Host& host, v1::Process& process) {
  const StepReader::Progress progress = steps.ReadProgress();
  const Time now = host.Now();
  const v1::Pace pace = ToPace(progress, now);
  process.set_step(pace.step());
  if (pace.has_seconds_since_step()) process.set_seconds_since_step(pace.seconds_since_step());
  if (pace.between_steps()) process.set_between_steps(true);
  if (!progress.idle_since && progress.idle.count() == 0) return;
  process.set_idle(progress.idle_since.has_value());
  if (!progress.last_step) return;
  const auto seconds = [](auto time) { return std::chrono::duration<double>(time).count(); };
  const double at_work_s =
      seconds(progress.idle_since.value_or(now) - *progress.last_step) - seconds(progress.idle);
  process.set_seconds_at_work(std::max(at_work_s, 0.0));
  if (process.idle() || at_work_s < kLeastLongStepSeconds) return;
  if (const double usual_s = UsualSecondsOfOpenStep(steps.ReadHistory()); usual_s > 0)
    process.set_usual_step_seconds(usual_s);
}

}  // namespace

Quota::Ticket ProcessRegistry::Admit(uid_t user) {
  Quota::Ticket ticket = quota_.Take(user);
  if (!ticket) last_rejected_[user] = host_.Now();
  return ticket;
}

bool ProcessRegistry::IsRejecting(uid_t user) const {
  const auto last = last_rejected_.find(user);
  return last != last_rejected_.end() && host_.Now() < last->second + kRetryTime;
}

std::optional<std::string> ProcessRegistry::LimitWarning(const Caller& caller) const {
  for (const auto& [user, time] : last_rejected_) {
    if (!caller.Sees(user) || !IsRejecting(user)) continue;
    return absl::StrCat(
        "some processes of uid ", user,
        " are not listed, because that user is over npud's limit; raise npud's --max-processes");
  }
  return std::nullopt;
}

ProcessId ProcessRegistry::Add(ProcessIdentity identity, ProcessFacts facts, JobLink* link) {
  const ProcessId id = ++last_id_;
  processes_[id] = {.id = id, .identity = std::move(identity), .link = link};
  Update(id, std::move(facts));
  return id;
}

void ProcessRegistry::Update(ProcessId id, ProcessFacts facts) {
  Process* process = Find(id);
  if (process == nullptr) return;
  const bool is_new_job = facts.framework_job != process->facts.framework_job;
  const std::string stopped =
      facts.stopped_job != process->facts.stopped_job ? facts.stopped_job : "";
  process->facts = std::move(facts);
  Place(*process);
  if (!is_new_job && stopped.empty()) return;
  for (auto& [other_id, other] : processes_) {
    if (other.identity.uid != process->identity.uid) continue;
    // After a restart of npud, an engine may connect before the Ray worker that has started it.
    if (is_new_job && other.facts.is_service && !process->facts.is_service) Place(other);
    // A Ray driver's own exit code still tells how it went.
    if (stopped.empty() || (&other == process && !other.facts.is_service)) continue;
    if (other.facts.framework_job == stopped || other.job == other.identity.user + "/" + stopped)
      other.job_stopped = host_.Now();
  }
}

bool ProcessRegistry::IsBeingStopped(const Process& process) const {
  return process.job_stopped && host_.Now() < *process.job_stopped + kLongestShutdown;
}

Process* ProcessRegistry::Find(ProcessId id) {
  const auto found = processes_.find(id);
  return found == processes_.end() ? nullptr : &found->second;
}

std::vector<const Process*> ProcessRegistry::VisibleTo(const Caller& caller) const {
  std::set<std::pair<uid_t, int64_t>> shims;
  for (const auto& [id, process] : processes_) {
    const ProcessIdentity& who = process.identity;
    if (who.kind == LinkKind::kShim) shims.emplace(who.uid, who.pid);
  }
  std::vector<const Process*> visible;
  for (const auto& [id, process] : processes_) {
    const ProcessIdentity& who = process.identity;
    const bool has_shim = shims.contains({who.uid, who.pid}) ||
                          (who.kind == LinkKind::kPlugin && shims.contains({who.uid, who.parent}));
    if (caller.Sees(who.uid) && (who.kind == LinkKind::kShim || !has_shim))
      visible.push_back(&process);
  }
  const auto key = [](const Process* process) {
    using Text = const std::string&;
    return std::tuple<Text, Text, Text, int64_t, int64_t>(
        process->job, process->facts.role, process->group, process->rank(), process->identity.pid);
  };
  std::sort(visible.begin(), visible.end(), [&](auto* a, auto* b) { return key(a) < key(b); });
  return visible;
}

std::vector<const Process*> ProcessRegistry::Plugins(const Caller& caller) const {
  std::vector<const Process*> plugins;
  for (const auto& [id, process] : processes_) {
    if (process.link->features().plugin != nullptr && caller.Sees(process.identity.uid)) {
      plugins.push_back(&process);
    }
  }
  return plugins;
}

std::optional<v1::Pace> ProcessRegistry::PaceOf(const Process& process) const {
  const StepReader* steps = process.link->features().steps;
  if (steps == nullptr) return std::nullopt;
  const StepReader::Progress progress = steps->ReadProgress();
  return ToPace(progress, host_.Now());
}

v1::Process ProcessRegistry::Describe(const Process& process) const {
  v1::Process entry;
  entry.set_host(host_.Name());
  entry.set_pid(process.identity.pid);
  entry.set_user(process.identity.user);
  entry.set_job(process.job);
  entry.set_rank(process.rank());
  if (process.facts.world_size) entry.set_world_size(*process.facts.world_size);
  entry.set_command(process.facts.command);
  entry.set_backend(process.facts.backend);
  entry.set_step_source(process.facts.step_source);
  entry.set_default_target(process.facts.default_target);
  if (!process.facts.scheduler_job.empty()) entry.set_scheduler_job(process.facts.scheduler_job);
  if (!process.identity.pod_uid.empty()) entry.set_pod_uid(process.identity.pod_uid);
  if (const StepReader* steps = process.link->features().steps)
    DescribeProgress(*steps, host_, entry);
  if (!process.facts.role.empty()) entry.set_role(process.facts.role);
  if (!process.group.empty()) entry.set_group(process.group);
  if (process.facts.directs) entry.set_directs(true);
  if (!process.capture_id.empty()) {
    entry.set_capture_id(process.capture_id);
    entry.set_capture_state(process.capture_state);
  }
  if (const MonitorPlugin* plugin = process.link->features().plugin) plugin->Describe(entry);
  return entry;
}

v1::HostStatus ProcessRegistry::Status(const Caller& caller, bool step_times) const {
  v1::HostStatus status;
  for (const Process* process : VisibleTo(caller)) {
    v1::Process& entry = *status.add_processes() = Describe(*process);
    const StepReader* steps = process->link->features().steps;
    if (!step_times || steps == nullptr) continue;
    auto times = DescribeSteps(steps->ReadHistory(), entry);
    if (times) *entry.mutable_step_times() = *std::move(times);
  }
  for (const Process* plugin : Plugins(caller)) {
    *status.add_monitors() = plugin->link->features().plugin->MonitorState();
  }
  if (const auto warning = LimitWarning(caller)) status.set_note(*warning);
  return status;
}

// The nearest process above an engine whose job a framework has named, if that is no engine.
const Process* ProcessRegistry::StarterOf(const Process& engine) const {
  std::map<int64_t, const Process*> candidates;
  for (const auto& [id, each] : processes_) {
    if (!each.facts.framework_job.empty() && !each.facts.is_service &&
        each.identity.uid == engine.identity.uid)
      candidates[each.identity.pid] = &each;
  }
  int64_t pid = engine.identity.pid;
  for (int depth = 0; depth < kMaxLauncherDepth && !candidates.empty(); ++depth) {
    const auto entry = host_.FindProcess(pid);
    if (!entry) break;
    if (candidates.contains(pid = entry->parent)) return candidates[pid];
  }
  return nullptr;
}

void ProcessRegistry::Place(Process& process) const {
  const ProcessFacts& facts = process.facts;
  if (facts.framework_job.empty()) {
    process.job = LaunchKey(process);
    process.group.clear();
    return;
  }
  const Process* starter = facts.is_service ? StarterOf(process) : nullptr;
  process.job =
      process.identity.user + "/" + (starter != nullptr ? starter->facts : facts).framework_job;
  process.group = !facts.group.empty() ? facts.group
                  : facts.rendezvous.empty() || facts.world_size.value_or(1) < 2
                      ? absl::StrCat(host_.Name(), ":", process.identity.pid)
                  : facts.is_rendezvous_local ? host_.Name() + "/" + facts.rendezvous
                                              : facts.rendezvous;
}

std::string ProcessRegistry::LaunchKey(const Process& process) const {
  const ProcessFacts& facts = process.facts;
  std::string key = process.identity.user;
  if (!facts.scheduler_job.empty()) absl::StrAppend(&key, "/", facts.scheduler_job);
  // Unrelated jobs on two hosts can both meet at 127.0.0.1:29500.
  if (facts.is_rendezvous_local) absl::StrAppend(&key, "/", host_.Name());
  if (!facts.rendezvous.empty()) return absl::StrCat(key, "/", facts.rendezvous);
  if (!facts.scheduler_job.empty()) return key;
  const auto entry = facts.rank ? host_.FindProcess(process.identity.pid) : std::nullopt;
  return absl::StrCat(key, "/", host_.Name(), ":", entry ? entry->parent : process.identity.pid);
}

}  // namespace npud
