#include "client/dyno/dynolog_connection.h"

#include <absl/strings/str_cat.h>

#include "common/api/option_text.h"
#include "common/api/validate.h"
#include "common/dyno/config_text.h"
#include "common/dyno/exchange.h"

namespace npud {
namespace {

constexpr size_t kMsMonitorFrameBytes = 8191;
constexpr int64_t kEveryProcess = 1'000'000;
constexpr std::chrono::seconds kFrameTimeout{5};

// Sends a frame, and returns the JSON of the answer.
net::Async<std::string> Exchange(net::Stream& stream, const std::string& json) {
  auto body = co_await dyno::ExchangeFrames(stream, json, kFrameTimeout);
  if (body.ok()) co_return body;
  const bool may_need_tls = stream.tls() == nullptr && !absl::IsDeadlineExceeded(body.status());
  co_return absl::UnavailableError(
      ErrorText(body.status()) +
      (may_need_tls ? "; if the daemon has certificates, give --certs-dir DIR" : ""));
}

absl::Status DynologCannot(const std::string& what) {
  return absl::UnimplementedError("this host runs dynolog, which cannot " + what + "; npud can");
}

template <typename T>
net::Async<T> Unsupported(const std::string& what) {
  return net::Ready<T>(DynologCannot(what));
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
  DynologConnection(Dialer dial, std::string version)
      : dial_(std::move(dial)), version_(std::move(version)) {}

  net::Async<v1::Version> Version() override {
    v1::Version version;
    version.set_program("dynolog");
    version.set_version(version_);
    co_return version;
  }

  net::Async<v1::HostStatus> Status() override {
    const auto answer = co_await AskStatus();
    if (!answer.ok()) co_return answer.status();
    v1::HostStatus status;
    status.set_note("dynolog, which does not list its processes");
    if (answer->trace_state) {
      absl::StrAppend(status.mutable_note(), "; nputrace is ", *answer->trace_state, " at step ",
                      answer->current_step, ", and npu-monitor is ", answer->monitor_state);
    }
    co_return status;
  }

  net::Async<v1::Capture> Start(const v1::StartCaptureRequest& typed) override {
    v1::StartCaptureRequest request = typed;
    const auto checked = Normalize(request);
    if (!checked.ok()) co_return checked.status();
    const auto status = co_await AskStatus();
    if (!status.ok()) co_return status.status();
    const v1::Selector& selector = request.selector();
    const bool is_msmonitor = status->trace_state.has_value();
    if (selector.has_job() || !selector.pod_uids().empty())
      co_return DynologCannot("select by job name or by pod");
    if (!is_msmonitor && !selector.rank_list().empty()) co_return DynologCannot("select by rank");
    if (status->monitor_state == "Running") {
      co_return absl::FailedPreconditionError("npu-monitor is running on this host; stop it first");
    }
    const auto config = is_msmonitor
                            ? dyno::ForTorchNpu(checked->options, selector, status->current_step)
                            : ForMeta(request);
    started_ = co_await Send(config, selector);
    if (started_.ok()) {
      started_->set_id(request.id());
      *started_->mutable_options() = request.options();
    }
    co_return started_;
  }

  net::Async<v1::Capture> SetMonitor(const v1::MonitorOptions& options) override {
    const auto status = co_await AskStatus();
    if (!status.ok()) co_return status.status();
    if (status->trace_state == "Running") {
      co_return absl::FailedPreconditionError("a capture is running on this host; wait for it");
    }
    const auto set = ToOptionSet(options, request::MonitorTable());
    if (!set.ok()) co_return set.status();
    if (!status->trace_state) co_return DynologCannot("relay npu-monitor in Meta's version");
    const absl::StatusOr<dyno::Config> config = dyno::ForMonitor(*set);
    co_return co_await Send(config, v1::Selector::default_instance());
  }

  net::Async<v1::Capture> Release(const v1::ReleaseRequest&) override { co_return started_; }
  bool IsDynolog() const override { return true; }
  net::Async<v1::Capture> Preview(const v1::StartCaptureRequest&) override {
    return Unsupported<v1::Capture>("preview a capture");
  }
  net::Async<v1::Capture> Cancel(const std::string&) override {
    return Unsupported<v1::Capture>("cancel a capture");
  }
  net::Async<v1::CaptureList> List() override {
    return Unsupported<v1::CaptureList>("list captures");
  }
  asio::awaitable<absl::Status> Watch(const std::string&, const Observer&) override {
    co_return DynologCannot("confirm the outcome");
  }
  net::Async<v1::HostStatus> StepTimes() override {
    return Unsupported<v1::HostStatus>("time steps");
  }
  net::Async<v1::StackList> Stacks(const v1::Selector&) override {
    return Unsupported<v1::StackList>("read stacks");
  }
  net::Async<v1::RecordList> Records(const v1::GetRecordsRequest&) override {
    return Unsupported<v1::RecordList>("record jobs");
  }
  net::Async<v1::Rule> AddRule(const v1::Rule&) override {
    return Unsupported<v1::Rule>("keep rules");
  }
  net::Async<v1::Rule> CancelRule(const std::string&) override {
    return Unsupported<v1::Rule>("keep rules");
  }
  net::Async<v1::RuleList> ListRules() override { return Unsupported<v1::RuleList>("keep rules"); }
  net::Async<v1::FileList> ListFiles(const std::string&) override {
    return Unsupported<v1::FileList>("send files");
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

  net::Async<dyno::Answer> AskStatus() { return Ask({"getStatus"}); }

  net::Async<dyno::Answer> Ask(dyno::Call call) {
    const std::string request = dyno::FormatCall(call);
    if (request.size() > kMsMonitorFrameBytes) co_return DynologCannot("take a request this long");
    auto stream = co_await dial_();
    if (!stream.ok()) co_return stream.status();
    const auto json = co_await Exchange(*stream, request);
    co_return json.ok() ? dyno::ParseAnswer(*json) : json.status();
  }

  net::Async<v1::Capture> Send(const absl::StatusOr<dyno::Config>& config,
                               const v1::Selector& selector) {
    if (!config.ok()) co_return config.status();
    dyno::Call call{dyno::kTraceFunction,
                    config->text,
                    {selector.pids().begin(), selector.pids().end()},
                    selector.job_id(),
                    selector.has_process_limit() ? selector.process_limit() : kEveryProcess};
    if (call.pids.empty()) call.pids = {0};
    const auto answer = co_await Ask(call);
    if (!answer.ok()) co_return answer.status();
    if (!answer->failure.empty())
      co_return absl::FailedPreconditionError("dynolog says: " + answer->failure);
    if (!answer->matched.empty()) co_return AsCapture(*answer, config->warnings);
    co_return absl::NotFoundError(
        answer->command_status.empty()
            ? "dynolog matched no process; a job under Slurm needs --job-id, and any job "
              "KINETO_USE_DAEMON=1"
            : "dynolog matched no process; a job needs MSMONITOR_USE_DAEMON=1, and has job id 0");
  }

  Dialer dial_;
  std::string version_;
  absl::StatusOr<v1::Capture> started_;
};

}  // namespace

asio::awaitable<Connection> ProbeDynolog(net::Stream& stream, const Dialer& dial) {
  const std::string question = dyno::FormatCall({"getVersion"});
  const auto json = co_await Exchange(stream, question);
  if (!json.ok()) co_return json.status();
  const auto answer = dyno::ParseAnswer(*json);
  if (!answer.ok() || !answer->version) {
    const bool explained = answer.ok() && !answer->error.empty();
    co_return absl::UnavailableError(explained ? answer->error
                                               : "what answers there is neither npud nor dynolog");
  }
  if (answer->from_npud) co_return nullptr;
  co_return std::make_shared<DynologConnection>(dial, *answer->version);
}

}  // namespace npud
