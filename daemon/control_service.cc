#include "daemon/control_service.h"

#include <absl/time/time.h>

#include "daemon/files/file_service.h"
#include "daemon/stacks.h"
#include "health/health.grpc.pb.h"
#include "npud/v1/npud.grpc.pb.h"
#include "proto/capture_state.h"
#include "proto/status.h"
#include "proto/validate.h"

namespace npud {
namespace {

namespace health = grpc::health::v1;
using grpc::ServerContext;

// gRPC carries an error's text in a header, and drops the call if that is over 8 KiB.
constexpr size_t kMaxErrorBytes = 2000;

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()),
          ValidUtf8(ErrorText(status).substr(0, kMaxErrorBytes))};
}

template <typename Message>
grpc::Status Reply(absl::StatusOr<Message> result, Message* reply) {
  if (result.ok()) reply->Swap(&*result);
  return ToGrpc(result.status());
}

class ControlService : public v1::Npud::Service {
 public:
  ControlService(CoreClient& core, RuleBook& rules, Caller caller)
      : core_(core), rules_(rules), caller_(std::move(caller)) {}

  grpc::Status GetVersion(ServerContext*, const v1::GetVersionRequest*,
                          v1::Version* reply) override {
    reply->set_version(NPUD_VERSION);
    reply->set_host(core_.host_name());
    reply->set_unix_ns(absl::ToUnixNanos(absl::FromChrono(std::chrono::system_clock::now())));
    return grpc::Status::OK;
  }

  grpc::Status GetStatus(ServerContext*, const v1::GetStatusRequest* request,
                         v1::HostStatus* reply) override {
    *reply = core_.Status(caller_, request->step_times());
    return grpc::Status::OK;
  }

  grpc::Status StartCapture(ServerContext*, const v1::StartCaptureRequest* request,
                            v1::Capture* reply) override {
    return Reply(core_.Start(caller_, *request), reply);
  }

  grpc::Status WatchCapture(ServerContext* context, const v1::CaptureRef* request,
                            grpc::ServerWriter<v1::Capture>* writer) override {
    const auto send = [&](const v1::Capture& view) {
      return !writer->Write(view) || IsSettled(view);
    };
    const auto abandoned = [&] { return context->IsCancelled(); };
    return ToGrpc(core_.Follow(caller_, request->id(), send, abandoned).status());
  }

  grpc::Status CancelCapture(ServerContext*, const v1::CaptureRef* request,
                             v1::Capture* reply) override {
    return Reply(core_.Cancel(caller_, request->id()), reply);
  }

  grpc::Status ListCaptures(ServerContext*, const v1::ListCapturesRequest*,
                            v1::CaptureList* reply) override {
    *reply = core_.List(caller_);
    return grpc::Status::OK;
  }

  grpc::Status ReleaseCapture(ServerContext*, const v1::ReleaseRequest* request,
                              v1::Capture* reply) override {
    return Reply(core_.Release(caller_, *request), reply);
  }

  grpc::Status SetMonitor(ServerContext*, const v1::MonitorOptions* request,
                          v1::Capture* reply) override {
    return Reply(core_.SetMonitor(caller_, *request), reply);
  }

  grpc::Status GetStacks(ServerContext*, const v1::Selector* request,
                         v1::StackList* reply) override {
    v1::Selector selector = *request;
    if (const absl::Status status = Normalize(selector); !status.ok()) return ToGrpc(status);
    return Reply(CollectStacks(core_, caller_, selector), reply);
  }

  grpc::Status AddRule(ServerContext*, const v1::Rule* request, v1::Rule* reply) override {
    return Reply(rules_.Add(caller_, *request), reply);
  }

  grpc::Status CancelRule(ServerContext*, const v1::RuleRef* request, v1::Rule* reply) override {
    return Reply(rules_.Cancel(caller_, request->id()), reply);
  }

  grpc::Status ListRules(ServerContext*, const v1::ListRulesRequest*,
                         v1::RuleList* reply) override {
    *reply = rules_.List(caller_);
    return grpc::Status::OK;
  }

  grpc::Status ListFiles(ServerContext*, const v1::CaptureRef* request,
                         v1::FileList* reply) override {
    const auto files = core_.Files(caller_, request->id());
    if (files.ok()) *reply = ListCaptureFiles(*files);
    return ToGrpc(files.status());
  }

  grpc::Status ReadFile(ServerContext*, const v1::ReadFileRequest* request,
                        grpc::ServerWriter<v1::FileChunk>* writer) override {
    const auto files = core_.Files(caller_, request->id());
    if (!files.ok()) return ToGrpc(files.status());
    return ToGrpc(SendCaptureFile(
        *files, *request, [&](const v1::FileChunk& chunk) { return writer->Write(chunk); }));
  }

 private:
  CoreClient& core_;
  RuleBook& rules_;
  const Caller caller_;
};

class HealthService : public health::Health::Service {
 public:
  explicit HealthService(CoreClient& core) : core_(core) {}

  grpc::Status Check(ServerContext*, const health::HealthCheckRequest* request,
                     health::HealthCheckResponse* reply) override {
    *reply = Probe(*request);
    if (reply->status() == health::HealthCheckResponse::SERVING) return grpc::Status::OK;
    return {grpc::NOT_FOUND, "unknown service"};
  }

  // The status never changes while npud serves, so the stream only stays open until then.
  grpc::Status Watch(ServerContext* context, const health::HealthCheckRequest* request,
                     grpc::ServerWriter<health::HealthCheckResponse>* writer) override {
    writer->Write(Probe(*request));
    core_.AwaitClose([&] { return context->IsCancelled(); });
    return {grpc::UNAVAILABLE, "npud is shutting down"};
  }

 private:
  health::HealthCheckResponse Probe(const health::HealthCheckRequest& request) {
    core_.Status({.uid = static_cast<uid_t>(-1)});  // Healthy means that the loop answers.
    const bool known = request.service().empty() || request.service() == "npud.v1.Npud";
    health::HealthCheckResponse reply;
    reply.set_status(known ? reply.SERVING : reply.SERVICE_UNKNOWN);
    return reply;
  }

  CoreClient& core_;
};

}  // namespace

std::vector<std::unique_ptr<grpc::Service>> MakeServices(CoreClient& core, RuleBook& rules,
                                                         const Caller& caller) {
  std::vector<std::unique_ptr<grpc::Service>> services;
  services.push_back(std::make_unique<ControlService>(core, rules, caller));
  services.push_back(std::make_unique<HealthService>(core));
  return services;
}

}  // namespace npud
