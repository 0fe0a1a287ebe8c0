#include "daemon/rules/rule_watcher.h"

#include <absl/strings/str_format.h>

#include "common/api/rules.h"

namespace npud {

RuleWatcher::RuleWatcher(CoreClient& core, RuleStore& rules, RuleRunner& runner)
    : core_(core), rules_(rules), runner_(runner) {
  rules_.OnAdd([this] {
    const std::lock_guard lock(mutex_);
    rule_added_ = true;
    wake_.notify_one();
  });
  thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
}

void RuleWatcher::Stop() {
  thread_.request_stop();
  thread_.join();
}

void RuleWatcher::Run(const std::stop_token& stop) {
  std::map<RuleKey, RuleState> watches;
  while (!stop.stop_requested()) {
    auto earlier = std::exchange(watches, {});
    for (const daemon::StoredRule& stored : rules_.Active()) {
      const v1::Rule& rule = stored.rule();
      RuleState& watch = watches[KeyOf(stored)] = std::move(earlier[KeyOf(stored)]);
      const auto cause = core_.OnLoop([&] { return Evaluate(stored, watch); });
      if (!cause || !rules_.IsDue(rule) || stop.stop_requested() ||
          std::chrono::steady_clock::now() < watch.backs_off_until) {
        continue;
      }
      runner_.Fire(stored, cause->job, cause->reason);
      watch.backs_off_until = std::chrono::steady_clock::now() + kBackOff;
    }
    std::unique_lock lock(mutex_);
    const auto was_added = [&] { return std::exchange(rule_added_, false); };
    if (watches.empty()) {
      wake_.wait(lock, stop, was_added);
    } else {
      wake_.wait_for(lock, stop, kPollPeriod, was_added);
    }
  }
}

std::optional<RuleWatcher::Cause> RuleWatcher::Evaluate(const daemon::StoredRule& stored,
                                                        RuleState& watch) {
  const v1::Rule& rule = stored.rule();
  const auto selection =
      core_.core().Choose(AuthorOf(stored), rule.request().selector(), Purpose::kCapture);
  if (!selection.ok()) return std::nullopt;
  if (rule.has_every_s()) {
    const auto is_idle = [](const Process* process) { return process->capture_id.empty(); };
    if (!std::all_of(selection->processes.begin(), selection->processes.end(), is_idle)) {
      return std::nullopt;
    }
    return Cause{"", "routine, " + DescribeTrigger(rule)};
  }

  auto earlier = std::exchange(watch.processes, {});
  std::optional<Cause> cause;
  for (const Process* process : selection->processes) {
    const StepReader* steps = process->link->features().steps;
    if (steps == nullptr) continue;
    const ProcessState fresh{SlowdownDetector(rule.when_slower()), process->latest_capture_id};
    const auto known = earlier.find(process->id);
    ProcessState& state =
        watch.processes
            .emplace(process->id,
                     known != earlier.end() ? std::move(known->second) : ProcessState(fresh))
            .first->second;
    const bool has_new_capture = state.capture_id != process->latest_capture_id;
    state.capture_id = process->latest_capture_id;
    // A job that the rule has captured learns a new baseline, so one slowdown makes one capture.
    if (has_new_capture && state.capture_id.substr(0, state.capture_id.rfind('-')) == rule.id()) {
      state.detector.Relearn();
    }
    SlowdownDetector& detector = state.detector;
    const StepReader::History history = steps->ReadHistory();
    detector.Observe(history, has_new_capture || !process->capture_id.empty());
    if (const auto slowdown = detector.slowdown(); slowdown && !cause) {
      cause = {process->job,
               !history.sizes.empty()
                   ? absl::StrFormat("%d steps took %.1f times as long as is usual for their size",
                                     slowdown->steps,
                                     slowdown->mean_seconds / slowdown->baseline_seconds)
                   : absl::StrFormat("%d steps took %.1f ms each, %.1f times the usual %.1f ms",
                                     slowdown->steps, slowdown->mean_seconds * 1000,
                                     slowdown->mean_seconds / slowdown->baseline_seconds,
                                     slowdown->baseline_seconds * 1000)};
    }
  }
  return cause;
}

}  // namespace npud
