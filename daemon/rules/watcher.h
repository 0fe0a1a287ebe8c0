#pragma once

#include <condition_variable>
#include <thread>

#include "daemon/core/step_times.h"
#include "daemon/rules/rule_runner.h"

namespace npud {

// The thread that reads jobs' step times and fires rules. It sleeps while there is no rule.
class RuleWatcher {
 public:
  static constexpr std::chrono::milliseconds kLookPeriod{500};
  // After an attempt to fire: time for a host that came first to arm this one.
  static constexpr std::chrono::seconds kRest{3};

  // The loop has to run for as long as the watcher exists.
  RuleWatcher(CoreClient& core, RuleStore& rules, RuleRunner& runner);
  void Stop();

 private:
  struct Subject {
    SlowdownDetector detector;
    std::string capture_id;  // The process's latest, at the last look.
  };
  struct Watch {
    Time rests_until;
    std::map<ProcessId, Subject> subjects;
  };
  struct Cause {
    std::string job;
    std::string reason;
  };

  void Run(const std::stop_token& stop);
  // On the loop.
  std::optional<Cause> Look(const daemon::StoredRule& stored, Watch& watch);

  CoreClient& core_;
  RuleStore& rules_;
  RuleRunner& runner_;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  bool rule_added_ = false;
  std::jthread thread_;
};

}  // namespace npud
