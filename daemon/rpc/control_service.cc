#include "daemon/rpc/control_service.h"

#include <absl/time/time.h>

#include "common/api/capture_state.h"
#include "common/api/status.h"
#include "common/api/validate.h"
#include "daemon/calls/records.h"
#include "daemon/calls/stacks.h"
#include "daemon/files/file_service.h"
#include "health/health.grpc.pb.h"
#include "npud/v1/npud.grpc.pb.h"

namespace npud {
namespace {

namespace health = grpc::health::v1;
using grpc::ServerContext;

// gRPC carries an error's text in a header, and drops the call if that is over 8 KiB.
constexpr size_t kMaxErrorBytes = 2000;
constexpr size_t kMaxDescribedBytes = 1 << 16;

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()),
          ValidUtf8(ErrorText(status).substr(0, kMaxErrorBytes))};
}

class ControlService : public v1::Npud::Service {
 public:
  ControlService(CoreClient& core, RuleStore& rules, Caller caller, Admission admit)
      : core_(core), rules_(rules), caller_(std::move(caller)), admit_(std::move(admit)) {}

  grpc::Status GetVersion(ServerContext*, const v1::GetVersionRequest* request,
                          v1::Version* reply) override {
    return Serve(__func__, *request, [&] {
      reply->set_version(NPUD_VERSION);
      reply->set_host(core_.host_name());
      reply->set_unix_ns(absl::ToUnixNanos(absl::FromChrono(std::chrono::system_clock::now())));
      return absl::OkStatus();
    });
  }

  grpc::Status GetStatus(ServerContext*, const v1::GetStatusRequest* request,
                         v1::HostStatus* reply) override {
    return Reply(__func__, *request, reply,
                 [&] { return core_.Status(caller_, request->step_times()); });
  }

  grpc::Status StartCapture(ServerContext*, const v1::StartCaptureRequest* request,
                            v1::Capture* reply) override {
    return Reply(__func__, *request, reply, [&] { return core_.Start(caller_, *request); });
  }

  grpc::Status PreviewCapture(ServerContext*, const v1::StartCaptureRequest* request,
                              v1::Capture* reply) override {
    return Reply(__func__, *request, reply, [&] { return core_.Preview(caller_, *request); });
  }

  grpc::Status WatchCapture(ServerContext* context, const v1::CaptureRef* request,
                            grpc::ServerWriter<v1::Capture>* writer) override {
    return Serve(__func__, *request, [&] {
      const auto send = [&](const v1::Capture& view) {
        return IsSettled(view) || !writer->Write(view);
      };
      const auto abandoned = [&] { return context->IsCancelled(); };
      const auto last = core_.Follow(caller_, request->id(), send, abandoned);
      if (last.ok()) writer->WriteLast(*last, {});
      return last.status();
    });
  }

  grpc::Status CancelCapture(ServerContext*, const v1::CaptureRef* request,
                             v1::Capture* reply) override {
    return Reply(__func__, *request, reply, [&] {
      // npuctl cancels the capture and the rule of an id. One that the caller uses is not
      // another's.
      v1::CaptureRef ref = *request;
      if (rules_.IsIdTaken(caller_, ref.id())) ref.set_own_only(true);
      return core_.Cancel(caller_, ref);
    });
  }

  grpc::Status ListCaptures(ServerContext*, const v1::ListCapturesRequest* request,
                            v1::CaptureList* reply) override {
    return Reply(__func__, *request, reply, [&] { return core_.List(caller_); });
  }

  grpc::Status ReleaseCapture(ServerContext*, const v1::ReleaseRequest* request,
                              v1::Capture* reply) override {
    return Reply(__func__, *request, reply, [&] { return core_.Release(caller_, *request); });
  }

  grpc::Status SetMonitor(ServerContext*, const v1::MonitorOptions* request,
                          v1::Capture* reply) override {
    return Reply(__func__, *request, reply, [&] { return core_.SetMonitor(caller_, *request); });
  }

  grpc::Status GetStacks(ServerContext*, const v1::Selector* request,
                         v1::StackList* reply) override {
    return Reply(__func__, *request, reply, [&] {
      v1::Selector selector = *request;
      const absl::Status status = Normalize(selector);
      return status.ok() ? CollectStacks(core_, caller_, selector) : status;
    });
  }

  grpc::Status GetRecords(ServerContext*, const v1::GetRecordsRequest* request,
                          v1::RecordList* reply) override {
    return Reply(__func__, *request, reply,
                 [&] { return CollectRecords(core_, caller_, *request); });
  }

  grpc::Status AddRule(ServerContext*, const v1::Rule* request, v1::Rule* reply) override {
    return Reply(__func__, *request, reply, [&] { return rules_.Add(caller_, *request); });
  }

  grpc::Status CancelRule(ServerContext*, const v1::RuleRef* request, v1::Rule* reply) override {
    return Reply(__func__, *request, reply, [&] {
      const std::string& id = request->id();
      const bool is_own = core_.OnLoop([&] { return core_.core().IsIdTaken(caller_, id); });
      return is_own ? rules_.Cancel(OwnKey(caller_, id), caller_.name) : rules_.Cancel(caller_, id);
    });
  }

  grpc::Status ListRules(ServerContext*, const v1::ListRulesRequest* request,
                         v1::RuleList* reply) override {
    return Reply(__func__, *request, reply, [&] { return rules_.List(caller_); });
  }

  grpc::Status ListFiles(ServerContext*, const v1::CaptureRef* request,
                         v1::FileList* reply) override {
    return Serve(__func__, *request, [&] {
      const auto files = core_.Files(caller_, request->id());
      if (files.ok()) *reply = ListCaptureFiles(*files);
      return files.status();
    });
  }

  grpc::Status ReadFile(ServerContext*, const v1::ReadFileRequest* request,
                        grpc::ServerWriter<v1::FileChunk>* writer) override {
    return Serve(__func__, *request, [&] {
      const auto files = core_.Files(caller_, request->id());
      const auto send = [&](const v1::FileChunk& chunk) { return writer->Write(chunk); };
      return files.ok() ? SendCaptureFile(*files, *request, send) : files.status();
    });
  }

 private:
  grpc::Status Serve(const std::string& method, const google::protobuf::Message& request,
                     const std::function<absl::Status()>& work) {
    const size_t bytes = request.ByteSizeLong();
    const absl::Status admitted =
        admit_(method + " " +
               (bytes <= kMaxDescribedBytes ? request.ShortDebugString()
                                            : "(" + std::to_string(bytes) + " bytes)"));
    return ToGrpc(admitted.ok() ? work() : admitted);
  }

  template <typename Message, typename Work>
  grpc::Status Reply(const char* method, const google::protobuf::Message& request, Message* reply,
                     Work work) {
    return Serve(method, request, [&] {
      absl::StatusOr<Message> result = work();
      if (result.ok()) reply->Swap(&*result);
      return result.status();
    });
  }

  CoreClient& core_;
  RuleStore& rules_;
  const Caller caller_;
  const Admission admit_;
};

class HealthService : public health::Health::Service {
 public:
  HealthService(CoreClient& core, Admission admit) : core_(core), admit_(std::move(admit)) {}

  grpc::Status Check(ServerContext*, const health::HealthCheckRequest* request,
                     health::HealthCheckResponse* reply) override {
    if (const absl::Status status = admit_("Health.Check"); !status.ok()) return ToGrpc(status);
    *reply = Probe(*request);
    if (reply->status() == health::HealthCheckResponse::SERVING) return grpc::Status::OK;
    return {grpc::NOT_FOUND, "unknown service"};
  }

  // The status never changes while npud serves, so the stream only stays open until then.
  grpc::Status Watch(ServerContext* context, const health::HealthCheckRequest* request,
                     grpc::ServerWriter<health::HealthCheckResponse>* writer) override {
    if (const absl::Status status = admit_("Health.Watch"); !status.ok()) return ToGrpc(status);
    writer->Write(Probe(*request));
    return ToGrpc(
        core_.AwaitForCaller([] { return false; }, [&] { return context->IsCancelled(); }));
  }

 private:
  health::HealthCheckResponse Probe(const health::HealthCheckRequest& request) {
    core_.OnLoop([] {});  // Healthy means that the loop answers.
    const bool known = request.service().empty() || request.service() == "npud.v1.Npud";
    health::HealthCheckResponse reply;
    reply.set_status(known ? reply.SERVING : reply.SERVICE_UNKNOWN);
    return reply;
  }

  CoreClient& core_;
  const Admission admit_;
};

}  // namespace

std::vector<std::unique_ptr<grpc::Service>> MakeServices(CoreClient& core, RuleStore& rules,
                                                         const Caller& caller,
                                                         const Admission& admit) {
  std::vector<std::unique_ptr<grpc::Service>> services;
  services.push_back(std::make_unique<ControlService>(core, rules, caller, admit));
  services.push_back(std::make_unique<HealthService>(core, admit));
  return services;
}

}  // namespace npud
