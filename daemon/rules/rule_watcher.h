#pragma once

#include <condition_variable>
#include <thread>

#include "daemon/core/step_times.h"
#include "daemon/rules/rule_runner.h"

namespace npud {

// The thread that reads jobs' step times and fires rules. It sleeps while there is no rule.
class RuleWatcher {
 public:
  static constexpr std::chrono::milliseconds kPollPeriod{500};
  // After an attempt to fire: time for a host that came first to arm this one.
  static constexpr std::chrono::seconds kBackOff{3};

  // The loop has to run for as long as the watcher exists.
  RuleWatcher(CoreClient& core, RuleStore& rules, RuleRunner& runner);
  void Stop();

 private:
  struct ProcessState {
    SlowdownDetector detector;
    std::string capture_id;  // The process's latest, at the last look.
  };
  struct RuleState {
    Time backs_off_until;
    std::map<ProcessId, ProcessState> processes;
  };
  struct Cause {
    std::string job;
    std::string reason;
  };

  void Run(const std::stop_token& stop);
  // On the loop.
  std::optional<Cause> Evaluate(const daemon::StoredRule& stored, RuleState& watch);

  CoreClient& core_;
  RuleStore& rules_;
  RuleRunner& runner_;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  bool rule_added_ = false;
  std::jthread thread_;
};

}  // namespace npud
