#include "tests/stand_ins/simulated_hosts/service.h"

#include <absl/strings/str_format.h>
#include <grpcpp/alarm.h>

#include <map>
#include <mutex>

#include "analysis/why/summaries.h"
#include "npud/v1/npud.grpc.pb.h"
#include "tests/helpers/simulated_job.h"

namespace npud::simulation {
namespace {

using Context = grpc::CallbackServerContext;
using Reactor = grpc::ServerUnaryReactor;
using Clock = std::chrono::system_clock;

constexpr std::chrono::milliseconds kStepTime{200};
constexpr int kRecordedSteps = 2000;

std::mutex mutex;  // For this, and for the service's captures.
std::map<std::string, int> host_of_peer;

int64_t CurrentStep() { return Clock::now().time_since_epoch() / kStepTime; }
Clock::time_point StartOf(int64_t step) { return Clock::time_point(step * kStepTime); }

int HostOf(const Context* context) {
  const std::lock_guard lock(mutex);
  return host_of_peer.at(context->peer());
}

Reactor* Finish(Context* context) {
  Reactor* reactor = context->DefaultReactor();
  reactor->Finish(grpc::Status::OK);
  return reactor;
}

// Sends the capture now, and once more when its last step has ended.
class CaptureStream : public grpc::ServerWriteReactor<v1::Capture> {
 public:
  explicit CaptureStream(v1::Capture capture) : capture_(std::move(capture)) {
    StartWrite(&capture_);
  }

  void OnWriteDone(bool) override {
    const int64_t steps = capture_.options().iterations();
    alarm_.Set(StartOf(capture_.ranks(0).start_step() + steps), [this, steps](bool) {
      capture_.set_state(v1::DONE);
      for (v1::RankResult& rank : *capture_.mutable_ranks()) {
        rank.set_state(v1::DONE);
        rank.set_steps_captured(steps);
        rank.set_size_bytes(30 << 20);
        rank.set_path(absl::StrFormat("/data/job/profiling_result/%s_rank%d_pid%d.%s.pt.trace.json",
                                      rank.host(), rank.rank(), rank.pid(), capture_.id()));
      }
      StartWriteAndFinish(&capture_, {}, grpc::Status::OK);
    });
  }
  void OnDone() override { delete this; }

 private:
  v1::Capture capture_;
  grpc::Alarm alarm_;
};

class Service : public v1::Npud::CallbackService {
 public:
  explicit Service(Cluster cluster) : cluster_(cluster) {
    const why::Work work = [](int rank, int step) {
      const bool is_slow = rank == 1 && step >= kRecordedSteps / 2;
      return std::vector{why::Phase{why::kLoading, v1::ACTIVITY_PYTHON, is_slow ? 0.1 : 0.002},
                         why::Forward(0.1)};
    };
    why::SimulatedJob job(2 * kRanksPerHost, 1, kRecordedSteps, work);
    for (int rank = 0; rank < 2 * kRanksPerHost; ++rank)
      *records_[rank / kRanksPerHost].add_records() = job.records[rank];
    for (const int kind : {0, 1}) why::ReduceToSummaries(summaries_[kind] = records_[kind], 600);
  }

  Reactor* GetStatus(Context* context, const v1::GetStatusRequest*,
                     v1::HostStatus* reply) override {
    for (int local = 0, host = HostOf(context); local < kRanksPerHost; ++local) {
      v1::Process& process = *reply->add_processes();
      Identify(host, local, process);
      process.set_user("trainer");
      process.set_command("python pretrain_gpt.py --config configs/large.yaml");
      process.set_backend("torch_npu");
      process.set_step(CurrentStep());
      process.set_step_source("optimizer");
      process.set_seconds_since_step(0.1);
      process.set_default_target(true);
    }
    return Finish(context);
  }

  Reactor* GetRecords(Context* context, const v1::GetRecordsRequest* request,
                      v1::RecordList* reply) override {
    const int host = HostOf(context);
    *reply = (request->has_summarize_last_s() ? summaries_ : records_)[host != cluster_.slow_host];
    for (int local = 0; local < kRanksPerHost; ++local)
      Identify(host, local, *reply->mutable_records(local)->mutable_process());
    return Finish(context);
  }

  Reactor* PreviewCapture(Context* context, const v1::StartCaptureRequest* request,
                          v1::Capture* reply) override {
    *reply = NewCapture(HostOf(context), *request);
    return Finish(context);
  }

  Reactor* StartCapture(Context* context, const v1::StartCaptureRequest* request,
                        v1::Capture* reply) override {
    const int host = HostOf(context);
    *reply = NewCapture(host, *request);
    *reply->mutable_roster() = request->roster();
    reply->set_created_unix_ms(Clock::now().time_since_epoch() / std::chrono::milliseconds(1));
    for (v1::RankResult& rank : *reply->mutable_ranks()) {
      rank.set_state(v1::ARMED);
      rank.set_held(true);
    }
    const std::lock_guard lock(mutex);
    captures_[host] = *reply;
    return Finish(context);
  }

  // As a real rank does, one that has passed the step stays held.
  Reactor* ReleaseCapture(Context* context, const v1::ReleaseRequest* request,
                          v1::Capture* reply) override {
    const int host = HostOf(context);
    const std::lock_guard lock(mutex);
    v1::Capture& capture = captures_.at(host);
    capture.set_release_round(request->round());
    for (const auto& start : request->starts()) {
      const int64_t step = CurrentStep();
      for (v1::RankResult& rank : *capture.mutable_ranks()) {
        rank.set_start_step(start.has_step() ? start.step() : step + 1);
        rank.set_held(rank.start_step() <= step);
        rank.mutable_pace()->set_step(step);
      }
    }
    *reply = capture;
    return Finish(context);
  }

  grpc::ServerWriteReactor<v1::Capture>* WatchCapture(Context* context,
                                                      const v1::CaptureRef*) override {
    const int host = HostOf(context);
    const std::lock_guard lock(mutex);
    return new CaptureStream(captures_.at(host));
  }

 private:
  // `process` is a v1::Process or a v1::RankResult.
  void Identify(int host, int local, auto& process) const {
    process.set_host(absl::StrFormat("node%05d", host));
    process.set_pid(4000 + local);
    process.set_rank(host * kRanksPerHost + local);
    process.set_world_size(cluster_.host_count * kRanksPerHost);
    process.set_job("torch-10.0.0.1:29500");
  }

  v1::Capture NewCapture(int host, const v1::StartCaptureRequest& request) const {
    v1::Capture capture;
    capture.set_id(request.id());
    capture.set_daemon(absl::StrFormat("%016x", host));
    capture.set_requester("operator");
    *capture.mutable_options() = request.options();
    for (int local = 0; local < kRanksPerHost; ++local) {
      v1::RankResult& rank = *capture.add_ranks();
      Identify(host, local, rank);
      rank.set_backend("torch_npu");
      rank.mutable_pace()->set_step(CurrentStep());
      rank.mutable_pace()->set_step_seconds(std::chrono::duration<double>(kStepTime).count());
    }
    return capture;
  }

  const Cluster cluster_;
  // Of the slow host, and of every other.
  v1::RecordList records_[2];
  v1::RecordList summaries_[2];
  std::map<int, v1::Capture> captures_;  // Each host's latest.
};

}  // namespace

void AssignConnection(int fd, int host) {
  const std::lock_guard lock(mutex);
  host_of_peer["fd:" + std::to_string(fd)] = host;
}

std::unique_ptr<grpc::Service> NewService(Cluster cluster) {
  return std::make_unique<Service>(cluster);
}

}  // namespace npud::simulation
