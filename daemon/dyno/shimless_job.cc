#include "daemon/dyno/shimless_job.h"

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>
#include <sys/syscall.h>

#include "common/api/capture_state.h"
#include "common/api/option_text.h"
#include "common/api/validate.h"
#include "daemon/system/linux_host.h"

namespace npud {
namespace {

using PluginState = dyno::fabric::State;

constexpr size_t kMaxStatuses = 1024;

// It stops the profiler on another thread, and frees what the job's operators are writing to.
constexpr char kCrashWarning[] =
    "without npushim, PyTorch 2.13 and older can crash the job when a capture ends; start the job "
    "with NPUD_ENABLE=1, or use PyTorch 2.14";

int Activity(PluginState state) {
  return state == PluginState::kRunning ? 2 : static_cast<int>(state == PluginState::kReady);
}

}  // namespace

ShimlessJob::ShimlessJob(Services services, const ucred& sender, int64_t claimed_pid, LinkKind kind,
                         EventLoop::Task on_gone)
    : services_(services),
      sender_(sender),
      own_pid_(claimed_pid),
      identity_{.pid = sender.pid != 0 ? sender.pid : claimed_pid, .uid = sender.uid, .kind = kind},
      on_gone_(std::move(on_gone)),
      pidfd_(static_cast<int>(syscall(SYS_pidfd_open, sender.pid, 0))) {
  if (pidfd_) exit_watch_ = services_.loop.WatchReadable(pidfd_.get(), [this] { OnExit(); });
  if (kind == LinkKind::kPlugin) {
    identity_.parent = services_.host.FindProcess(sender.pid).value_or(Host::ProcessEntry()).parent;
  }
}

ShimlessJob::~ShimlessJob() { services_.core.RemoveProcess(process_); }

void ShimlessJob::Join(int64_t job_id) {
  ExpectPoll();
  services_.workers.Run(
      [weak = weak_from_this(), sender = sender_, identity = identity_, job_id]() mutable {
        ProcessFacts facts = ReadFactsFromProc(sender.pid);
        if (job_id != 0) facts.scheduler_job = std::to_string(job_id);
        facts.backend = identity.kind == LinkKind::kPlugin ? "msmonitor" : "kineto";
        identity.user = UserName(sender.uid);
        identity.pod_uid = PodOf(sender.pid);
        identity.instance = "poller-" + NewCaptureId();
        return [weak, identity, facts] {
          if (const auto self = weak.lock()) {
            self->process_ = self->services_.core.AddProcess(identity, facts, self.get());
            spdlog::debug("pid {} of {} polls", identity.pid, identity.user);
          }
        };
      });
}

void ShimlessJob::OnPoll(bool takes_work, const std::function<bool(const std::string&)>& send) {
  ExpectPoll();
  if (takes_work && !monitor_config_.empty()) {
    if (send(monitor_config_)) monitor_config_.clear();
  } else if (takes_work && order_ && !order_->config.empty() && !order_->handed_over &&
             !order_->report.result.held()) {
    if (send(order_->config)) OnHandedOver();
  } else {
    send("");
  }
}

void ShimlessJob::OnStatus(pid_t sender, const dyno::fabric::Status& status) {
  statuses_.erase({status.of_monitor, sender});
  if (status.state != PluginState::kUninitialized && statuses_.size() < kMaxStatuses) {
    statuses_[{status.of_monitor, sender}] = status;
  }
}

bool ShimlessJob::Arm(const ArmOrder& order) {
  RankReport report{order.capture_id, order.origin};
  report.result.set_indirect(true);
  if (order_ || IsTracing()) {
    report.result.set_state(v1::REFUSED);
    report.result.set_error(
        order_ ? "capture " + order_->report.capture_id + " is in progress; wait for it"
               : "msMonitor's plugin says that a capture is in progress; wait for it");
    Report(std::move(report));
    return true;
  }
  const request::OptionSet& options = *order.options;
  report.result.set_state(v1::PENDING);
  report.result.set_held(order.hold);
  order_ = Order{.report = std::move(report), .deadline = services_.host.Now() + kTraceLimit};
  if (options.Has("timeout_s")) {
    order_->deadline =
        services_.host.Now() +
        std::chrono::milliseconds(static_cast<int64_t>(options.Number("timeout_s") * 1000));
  }
  if (identity_.kind == LinkKind::kKineto) {
    PrepareForKineto(options, order.output_roots);
  } else {
    const int64_t step = Busiest(false).value_or(dyno::fabric::Status()).step;
    Queue(dyno::ForTorchNpu(options, *order.selector, step));
  }
  return true;
}

void ShimlessJob::Cancel(const std::string& capture_id) {
  if (!order_ || order_->report.capture_id != capture_id) return;
  if (!order_->handed_over) return End(v1::CANCELLED, "cancelled");
  End(v1::PENDING, "PyTorch has the request, and without npushim it cannot be told to stop");
}

void ShimlessJob::Release(const std::string& capture_id, std::optional<int64_t>, int round) {
  if (!order_ || order_->report.capture_id != capture_id) return;
  order_->report.round = round;
  order_->report.result.clear_held();
  Report(order_->report);
}

void ShimlessJob::Describe(v1::Process& process) const {
  const auto status = Busiest(false);
  if (!status) return;
  if (status->step >= 0) process.set_step(status->step);
  if (!IsTracing()) return;
  process.set_capture_state(status->state == PluginState::kReady ? v1::ARMED : v1::RUNNING);
  process.set_start_step(status->start_step);
  process.set_stop_step(status->stop_step);
}

v1::HostStatus::Monitor ShimlessJob::MonitorState() const {
  const auto status = Busiest(true);
  v1::HostStatus::Monitor monitor;
  monitor.set_pid(identity_.pid);
  monitor.set_running(status && status->state == PluginState::kRunning);
  monitor.set_records(records_);
  return monitor;
}

absl::Status ShimlessJob::SetMonitor(const request::OptionSet& options) {
  if (!options.IsOn("npu_monitor_stop") && IsTracing()) {
    return absl::FailedPreconditionError(
        "msMonitor's plugin says that a capture is in progress; wait for it");
  }
  if (!options.IsOn("npu_monitor_stop") && !monitor_config_.empty()) {
    return absl::FailedPreconditionError(
        "the process has not received the previous request yet; try again in a few seconds");
  }
  const auto config = dyno::ForMonitor(options);
  if (config.ok()) monitor_config_ = config->text;
  return config.status();
}

template <typename Work, typename Then>
void ShimlessJob::ForOrder(Work work, Then then) {
  services_.workers.Run([weak = weak_from_this(), id = order_->report.capture_id, work, then] {
    return [weak, id, then, result = work()] {
      const auto self = weak.lock();
      if (self && self->order_ && self->order_->report.capture_id == id) then(result);
    };
  });
}

void ShimlessJob::PrepareForKineto(request::OptionSet options,
                                   const std::vector<std::string>& output_roots) {
  const std::string name =
      options.Has("trace_name")
          ? options.Text("trace_name")
          : absl::StrCat(services_.host.Name(), "_", order_->report.capture_id, ".pt.trace.json");
  absl::Status status = SetOption(options, "trace_name", name);
  status.Update(dyno::ForKineto(options).status());
  if (!status.ok()) return Queue(status);
  // PyTorch names the file by the pid that it sees, which in a container is not the kernel's.
  const std::string file = request::TraceNameFor(name, own_pid_);
  ForOrder(
      [job = sender_, own_pid = own_pid_, folder = options.Text("log_file"), file, output_roots] {
        return std::pair(PrepareTraceLocation(job, folder, file, output_roots),
                         DefaultTraceLocation(job, own_pid));
      },
      [this, options](const auto& locations) {
        const auto& [location, default_location] = locations;
        if (!location.ok()) return Queue(location.status());
        order_->location = *location;
        order_->default_location = default_location;
        request::OptionSet placed = options;
        const absl::Status set = SetOption(placed, "log_file", location->folder);
        Queue(set.ok() ? dyno::ForKineto(placed) : set);
      });
}

void ShimlessJob::Queue(const absl::StatusOr<dyno::Config>& config) {
  if (!config.ok()) return End(v1::REFUSED, ErrorText(config.status()));
  order_->config = config->text;
  v1::RankResult& result = order_->report.result;
  for (const std::string& warning : config->warnings) result.add_warnings(warning);
  result.add_warnings(
      "the process has no npushim: it receives the request at its next poll, and does not report "
      "which steps it captures");
  if (identity_.kind == LinkKind::kKineto) result.add_warnings(kCrashWarning);
  order_->timer =
      services_.loop.RunAt(std::min(order_->deadline, services_.host.Now() + kPollLimit), [this] {
        End(v1::FAILED,
            "the process did not receive the request in time; check whether it is stopped or "
            "already tracing");
      });
  Report(order_->report);
}

void ShimlessJob::OnHandedOver() {
  order_->handed_over = true;
  order_->timer.reset();
  if (!order_->location)
    return End(v1::PENDING,
               "the request was passed to msMonitor's plugin, which does not report whether it "
               "writes a trace");
  if (order_->location->directory) return CheckForTrace();
  End(v1::PENDING, "the request was passed to PyTorch; npud cannot check " +
                       order_->location->folder + " for the trace");
}

void ShimlessJob::CheckForTrace() {
  ForOrder([asked = *order_->location,
            fallback = order_->default_location] { return LookForTrace(asked, fallback); },
           [this, is_last = has_exited_](const std::optional<v1::RankResult>& found) {
             const std::string path = order_->location->folder + "/" + order_->location->file;
             if (found) {
               order_->report.result.MergeFrom(*found);
               End(found->state(), found->error());
             } else if (is_last) {
               End(v1::FAILED, "the process ended without writing " + path);
             } else if (services_.host.Now() >= order_->deadline) {
               End(v1::PENDING, "PyTorch has the request, but " + path +
                                    " has not appeared; PyTorch's log may show the cause");
             } else {
               order_->timer = services_.loop.RunAt(services_.host.Now() + kCheckPeriod,
                                                    [this] { CheckForTrace(); });
             }
           });
}

// A state that is not final ends it as unconfirmed.
void ShimlessJob::End(v1::State state, const std::string& error) {
  RankReport report = std::move(order_->report);
  order_.reset();
  report.result.set_state(state);
  report.result.set_error(ValidUtf8(error));
  report.result.set_unconfirmed(!IsFinal(state));
  report.result.clear_held();
  Report(std::move(report));
  if (has_exited_) OnExit();
}

// Posted, because the core may be the caller.
void ShimlessJob::Report(RankReport report) {
  if (IsOver(report.result)) {
    spdlog::info("capture {}: pid {} is {} {}", report.capture_id, identity_.pid,
                 StateName(report.result.state()),
                 report.result.error().empty() ? "" : "(" + Printable(report.result.error()) + ")");
  }
  services_.loop.Post([&core = services_.core, id = process_, report = std::move(report)] {
    core.OnReport(id, report);
  });
}

// Where the kernel does not announce the exit, silence stands for it.
void ShimlessJob::ExpectPoll() {
  if (!pidfd_)
    exit_watch_ = services_.loop.RunAt(services_.host.Now() + kPollLimit, [this] { OnExit(); });
}

void ShimlessJob::OnExit() {
  has_exited_ = true;
  exit_watch_.reset();
  if (order_ && order_->handed_over) return;  // One more look for its trace comes first.
  services_.loop.Post([weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->on_gone_();
  });
}

std::optional<dyno::fabric::Status> ShimlessJob::Busiest(bool of_monitor) const {
  std::optional<dyno::fabric::Status> busiest;
  const auto order = [](const auto& status) {
    return std::pair(Activity(status.state), status.step);
  };
  for (const auto& [key, status] : statuses_) {
    if (key.first != of_monitor || (busiest && order(status) <= order(*busiest))) continue;
    if (key.second == 0 || services_.host.FindProcess(key.second)) busiest = status;
  }
  return busiest;
}

bool ShimlessJob::IsTracing() const {
  const auto status = Busiest(false);
  return status && Activity(status->state) > 0;
}

}  // namespace npud
