// A process without a shim, which asks every few seconds whether there is work for it.
//
// It confirms nothing. Its rank stays pending until npud has checked its trace, and ends as
// unconfirmed where npud cannot.
#pragma once

#include "common/dyno/config_text.h"
#include "common/dyno/fabric.h"
#include "daemon/core/coordinator.h"
#include "daemon/dyno/job_inspection.h"
#include "daemon/system/worker_pool.h"

namespace npud {

class ShimlessJob : public JobLink,
                    public MonitorPlugin,
                    public std::enable_shared_from_this<ShimlessJob> {
 public:
  struct Services {
    EventLoop& loop;
    WorkerPool& workers;
    Coordinator& core;
    const Host& host;
  };

  // msMonitor's plugin may take 50 s between polls.
  static constexpr std::chrono::minutes kPollLimit{2};
  static constexpr std::chrono::minutes kTraceLimit{10};
  static constexpr std::chrono::milliseconds kCheckPeriod{200};

  // `sender.pid` is 0 for a process outside npud's pid namespace. `on_gone` destroys this object.
  ShimlessJob(Services services, const ucred& sender, int64_t claimed_pid, LinkKind kind,
              EventLoop::Task on_gone);
  ~ShimlessJob() override;
  void Join(int64_t job_id);

  const ProcessIdentity& identity() const { return identity_; }
  // `send` gets the text to reply with, and returns whether it was sent.
  void OnPoll(bool takes_work, const std::function<bool(const std::string&)>& send);
  void OnStatus(pid_t sender, const dyno::fabric::Status& status);
  void OnRecord() { ++records_; }

  Features features() override {
    return {.plugin = identity_.kind == LinkKind::kPlugin ? this : nullptr};
  }
  bool Arm(const ArmOrder& order) override;
  void Cancel(const std::string& capture_id) override;
  void Release(const std::string& capture_id, std::optional<int64_t> step, int round) override;
  void Describe(v1::Process& process) const override;
  v1::HostStatus::Monitor MonitorState() const override;
  absl::Status SetMonitor(const request::OptionSet& options) override;

 private:
  struct Order {
    RankReport report;
    std::string config;  // Empty until it is ready.
    std::optional<TraceLocation> location;
    TraceLocation default_location;
    Time deadline;
    bool handed_over = false;
    EventLoop::Handle timer;
  };

  // `work` runs on a worker; `then` on the loop, if that capture is still in progress.
  template <typename Work, typename Then>
  void ForOrder(Work work, Then then);
  void PrepareForKineto(request::OptionSet options, const std::vector<std::string>& output_roots);
  // Keeps `config` for the next poll, or refuses the capture with its error.
  void Queue(const absl::StatusOr<dyno::Config>& config);
  void OnHandedOver();
  void CheckForTrace();
  void End(v1::State state, const std::string& error);
  void Report(RankReport report);
  void ExpectPoll();
  void OnExit();
  std::optional<dyno::fabric::Status> Busiest(bool of_monitor) const;
  bool IsTracing() const;

  Services services_;
  const ucred sender_;
  const int64_t own_pid_;
  ProcessIdentity identity_;
  EventLoop::Task on_gone_;
  ProcessId process_ = 0;
  UniqueFd pidfd_;
  EventLoop::Handle exit_watch_;
  bool has_exited_ = false;
  std::optional<Order> order_;
  std::string monitor_config_;
  std::map<std::pair<bool, pid_t>, dyno::fabric::Status> statuses_;  // By of_monitor and sender.
  int64_t records_ = 0;
};

}  // namespace npud
