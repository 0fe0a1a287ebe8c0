#include "client/dyno/dynolog_connection.h"

#include <absl/strings/str_cat.h>

#include "common/api/option_text.h"
#include "common/api/validate.h"
#include "common/dyno/config_text.h"

namespace npud {
namespace {

constexpr size_t kMsMonitorFrameBytes = 8191;
constexpr int64_t kEveryProcess = 1'000'000;

// Sends a frame, and returns the JSON of the answer.
using FrameExchange = std::function<absl::StatusOr<std::string>(const std::string& json)>;

absl::StatusOr<std::string> Exchange(net::Stream& stream, const std::string& json,
                                     net::Deadline deadline) {
  auto body = dyno::ExchangeFrames(stream, json, deadline);
  if (body.ok()) return body;
  const bool may_need_tls = stream.tls() == nullptr && !absl::IsDeadlineExceeded(body.status());
  return absl::UnavailableError(
      ErrorText(body.status()) +
      (may_need_tls ? "; if the daemon has certificates, give --certs-dir DIR" : ""));
}

absl::Status DynologCannot(const std::string& what) {
  return absl::UnimplementedError("this host runs dynolog, which cannot " + what + "; npud can");
}

v1::Capture AsCapture(const dyno::Answer& answer, const std::vector<std::string>& warnings) {
  v1::Capture capture;
  for (const int64_t pid : answer.matched) {
    v1::RankResult& rank = *capture.add_ranks();
    const bool triggered = std::ranges::count(answer.triggered, pid) > 0;
    rank.set_pid(pid);
    rank.set_backend("dynolog");
    rank.set_indirect(true);
    rank.set_unconfirmed(triggered);
    rank.set_state(triggered ? v1::PENDING : v1::REFUSED);
    rank.set_error(triggered
                       ? "dynolog has queued the request, and cannot confirm the outcome"
                       : "dynolog still holds an earlier request for it, or is at --process-limit");
    for (const std::string& warning : warnings) rank.add_warnings(warning);
  }
  return capture;
}

class DynologConnection : public DaemonConnection {
 public:
  DynologConnection(FrameExchange exchange, std::string version)
      : exchange_(std::move(exchange)), version_(std::move(version)) {}

  absl::StatusOr<v1::Version> Version() override {
    v1::Version version;
    version.set_program("dynolog");
    version.set_version(version_);
    return version;
  }

  absl::StatusOr<v1::HostStatus> Status() override {
    const auto answer = Ask({"getStatus"});
    if (!answer.ok()) return answer.status();
    v1::HostStatus status;
    status.set_note("dynolog, which does not list its processes");
    if (answer->trace_state) {
      absl::StrAppend(status.mutable_note(), "; nputrace is ", *answer->trace_state, " at step ",
                      answer->current_step, ", and npu-monitor is ", answer->monitor_state);
    }
    return status;
  }

  absl::StatusOr<v1::Capture> Start(const v1::StartCaptureRequest& typed) override {
    v1::StartCaptureRequest request = typed;
    const auto checked = Normalize(request);
    if (!checked.ok()) return checked.status();
    const auto status = Ask({"getStatus"});
    if (!status.ok()) return status.status();
    const v1::Selector& selector = request.selector();
    const bool is_msmonitor = status->trace_state.has_value();
    if (selector.has_job() || !selector.pod_uids().empty())
      return DynologCannot("select by job name or by pod");
    if (!is_msmonitor && !selector.rank_list().empty()) return DynologCannot("select by rank");
    if (status->monitor_state == "Running") {
      return absl::FailedPreconditionError("npu-monitor is running on this host; stop it first");
    }
    const auto config = is_msmonitor
                            ? dyno::ForTorchNpu(checked->options, selector, status->current_step)
                            : ForMeta(request);
    started_ = Send(config, selector);
    if (started_.ok()) {
      started_->set_id(request.id());
      *started_->mutable_options() = request.options();
    }
    return started_;
  }

  absl::StatusOr<v1::Capture> SetMonitor(const v1::MonitorOptions& options) override {
    const auto status = Ask({"getStatus"});
    if (!status.ok()) return status.status();
    if (status->trace_state == "Running") {
      return absl::FailedPreconditionError("a capture is running on this host; wait for it");
    }
    const auto set = ToOptionSet(options, request::MonitorTable());
    if (!set.ok()) return set.status();
    return status->trace_state ? Send(dyno::ForMonitor(*set), {})
                               : DynologCannot("relay npu-monitor in Meta's version");
  }

  absl::StatusOr<v1::Capture> Release(const v1::ReleaseRequest&) override { return started_; }
  bool CanHold() const override { return false; }
  absl::StatusOr<v1::Capture> Cancel(const std::string&) override {
    return DynologCannot("cancel a capture");
  }
  absl::StatusOr<v1::CaptureList> List() override { return DynologCannot("list captures"); }
  absl::Status Watch(const std::string&, const Observer&) override {
    return DynologCannot("confirm the outcome");
  }
  absl::StatusOr<v1::HostStatus> StepTimes() override { return DynologCannot("time steps"); }
  absl::StatusOr<v1::StackList> Stacks(const v1::Selector&) override {
    return DynologCannot("read stacks");
  }
  absl::StatusOr<v1::RecordList> Records(const v1::GetRecordsRequest&) override {
    return DynologCannot("record jobs");
  }
  absl::StatusOr<v1::Rule> AddRule(const v1::Rule&) override { return DynologCannot("keep rules"); }
  absl::StatusOr<v1::Rule> CancelRule(const std::string&) override {
    return DynologCannot("keep rules");
  }
  absl::StatusOr<v1::RuleList> ListRules() override { return DynologCannot("keep rules"); }
  absl::StatusOr<v1::FileList> ListFiles(const std::string&) override {
    return DynologCannot("send files");
  }
  absl::Status ReadFile(const v1::ReadFileRequest&, const ChunkSink&) override {
    return DynologCannot("send files");
  }

 private:
  static absl::StatusOr<dyno::Config> ForMeta(const v1::StartCaptureRequest& request) {
    v1::TraceOptions options = request.options();
    if (!options.has_trace_name()) options.set_trace_name(request.id() + ".pt.trace.json");
    // Neither dynolog nor PyTorch makes a folder, so the usual default would lose the trace.
    if (!options.has_log_file()) options.set_log_file("/tmp");
    auto config = dyno::ForKineto(*ToOptionSet(options, request::TraceTable()));
    if (config.ok()) {
      config->warnings.push_back(
          "look on that host for " + options.log_file() + "/" + options.trace_name() +
          ", with _<pid> before its suffix; PyTorch writes it only if the folder exists");
    }
    return config;
  }

  absl::StatusOr<dyno::Answer> Ask(const dyno::Call& call) {
    const std::string request = dyno::FormatCall(call);
    if (request.size() > kMsMonitorFrameBytes) return DynologCannot("take a request this long");
    const auto json = exchange_(request);
    return json.ok() ? dyno::ParseAnswer(*json) : json.status();
  }

  absl::StatusOr<v1::Capture> Send(const absl::StatusOr<dyno::Config>& config,
                                   const v1::Selector& selector) {
    if (!config.ok()) return config.status();
    dyno::Call call{dyno::kTraceFunction,
                    config->text,
                    {selector.pids().begin(), selector.pids().end()},
                    selector.job_id(),
                    selector.has_process_limit() ? selector.process_limit() : kEveryProcess};
    if (call.pids.empty()) call.pids = {0};
    const auto answer = Ask(call);
    if (!answer.ok()) return answer.status();
    if (!answer->failure.empty())
      return absl::FailedPreconditionError("dynolog says: " + answer->failure);
    if (!answer->matched.empty()) return AsCapture(*answer, config->warnings);
    return absl::NotFoundError(
        answer->command_status.empty()
            ? "dynolog matched no process; a job under Slurm needs --job-id, and any job "
              "KINETO_USE_DAEMON=1"
            : "dynolog matched no process; a job needs MSMONITOR_USE_DAEMON=1, and has job id 0");
  }

  FrameExchange exchange_;
  std::string version_;
  absl::StatusOr<v1::Capture> started_;
};

}  // namespace

Connection ProbeDynolog(net::Stream& stream, net::Deadline deadline,
                        std::function<absl::StatusOr<net::Stream>(net::Deadline)> reopen,
                        std::chrono::seconds timeout) {
  const auto json = Exchange(stream, dyno::FormatCall({"getVersion"}), deadline);
  if (!json.ok()) return json.status();
  const auto answer = dyno::ParseAnswer(*json);
  if (!answer.ok() || !answer->version) {
    const bool explained = answer.ok() && !answer->error.empty();
    return absl::UnavailableError(explained ? answer->error
                                            : "what answers there is neither npud nor dynolog");
  }
  if (answer->from_npud) return nullptr;
  const auto exchange = [reopen = std::move(reopen), timeout](const std::string& request) {
    const net::Deadline limit = std::chrono::steady_clock::now() + timeout;
    auto fresh = reopen(limit);
    return fresh.ok() ? Exchange(*fresh, request, limit) : fresh.status();
  };
  return std::make_unique<DynologConnection>(exchange, *answer->version);
}

}  // namespace npud
