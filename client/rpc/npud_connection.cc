#include <grpcpp/client_context.h>
#include <grpcpp/create_channel_posix.h>

#include "client/rpc/daemon_connection.h"
#include "npud/v1/npud.grpc.pb.h"

namespace npud {
namespace {

constexpr std::chrono::seconds kCallTimeout{10};
constexpr int kMaxReplyBytes = 256 << 20;

absl::Status FromGrpc(const grpc::Status& status) {
  switch (status.error_code()) {
    case grpc::DEADLINE_EXCEEDED:
      return absl::UnavailableError("npud did not answer in time; is it stopped?");
    case grpc::UNAVAILABLE:
    case grpc::CANCELLED:
      return absl::UnavailableError("the connection to npud was lost");
    case grpc::UNIMPLEMENTED:
      return absl::UnimplementedError("this npud is too old for that command; upgrade it");
    default:
      return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }
}

template <typename Message = v1::CaptureRef>
Message Ref(const std::string& id) {
  Message ref;
  ref.set_id(id);
  return ref;
}

class NpudConnection : public DaemonConnection {
 public:
  explicit NpudConnection(UniqueFd socket) {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(kMaxReplyBytes);
    // Streams have no deadline, so pings are what notices a daemon that has frozen.
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 5000);
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 15000);
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    stub_ = v1::Npud::NewStub(
        grpc::CreateCustomInsecureChannelFromFd("npud", socket.release(), arguments));
  }

  absl::StatusOr<v1::Version> Version() override { return Call(&Stub::GetVersion, {}); }
  absl::StatusOr<v1::HostStatus> Status() override { return Call(&Stub::GetStatus, {}); }
  absl::StatusOr<v1::CaptureList> List() override { return Call(&Stub::ListCaptures, {}); }
  absl::StatusOr<v1::Capture> Start(const v1::StartCaptureRequest& request) override {
    return Call(&Stub::StartCapture, request);
  }
  absl::StatusOr<v1::Capture> Cancel(const std::string& id) override {
    return Call(&Stub::CancelCapture, Ref(id));
  }
  absl::StatusOr<v1::Capture> CancelOwn(const std::string& id) override {
    v1::CaptureRef ref = Ref(id);
    ref.set_own_only(true);
    return Call(&Stub::CancelCapture, ref);
  }
  absl::StatusOr<v1::Capture> Finish(const std::string& id) override {
    v1::CaptureRef ref = Ref(id);
    ref.set_own_only(true);
    ref.set_finish(true);
    return Call(&Stub::CancelCapture, ref);
  }
  absl::StatusOr<v1::Capture> Preview(const v1::StartCaptureRequest& request) override {
    return Call(&Stub::PreviewCapture, request);
  }

  absl::StatusOr<v1::Capture> Release(const v1::ReleaseRequest& request) override {
    return Call(&Stub::ReleaseCapture, request);
  }
  absl::StatusOr<v1::Capture> SetMonitor(const v1::MonitorOptions& options) override {
    return Call(&Stub::SetMonitor, options);
  }
  absl::StatusOr<v1::FileList> ListFiles(const std::string& id) override {
    return Call(&Stub::ListFiles, Ref(id));
  }
  absl::StatusOr<v1::HostStatus> StepTimes() override {
    v1::GetStatusRequest request;
    request.set_step_times(true);
    return Call(&Stub::GetStatus, request);
  }
  absl::StatusOr<v1::StackList> Stacks(const v1::Selector& selector) override {
    return Call(&Stub::GetStacks, selector);
  }
  absl::StatusOr<v1::RecordList> Records(const v1::GetRecordsRequest& request) override {
    return Call(&Stub::GetRecords, request);
  }
  absl::StatusOr<v1::Rule> AddRule(const v1::Rule& rule) override {
    return Call(&Stub::AddRule, rule);
  }
  absl::StatusOr<v1::Rule> CancelRule(const std::string& id) override {
    return Call(&Stub::CancelRule, Ref<v1::RuleRef>(id));
  }
  absl::StatusOr<v1::RuleList> ListRules() override { return Call(&Stub::ListRules, {}); }
  bool CanHold() const override { return true; }

  absl::Status ReadFile(const v1::ReadFileRequest& request, const ChunkSink& sink) override {
    grpc::ClientContext context;
    const auto reader = stub_->ReadFile(&context, request);
    absl::Status status;
    for (v1::FileChunk chunk; status.ok() && reader->Read(&chunk);) status = sink(chunk);
    if (!status.ok()) context.TryCancel();
    status.Update(FromGrpc(reader->Finish()));
    return status;
  }

  absl::Status Watch(const std::string& id, const Observer& observer) override {
    grpc::ClientContext context;
    const auto reader = stub_->WatchCapture(&context, Ref(id));
    for (v1::Capture capture; reader->Read(&capture);) observer(capture);
    return FromGrpc(reader->Finish());
  }

 private:
  using Stub = v1::Npud::Stub;

  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                          Reply*),
                             const Request& request) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kCallTimeout);
    Reply reply;
    const grpc::Status status = (*stub_.*method)(&context, request, &reply);
    if (!status.ok()) return FromGrpc(status);
    return reply;
  }

  std::unique_ptr<Stub> stub_;
};

}  // namespace

std::unique_ptr<DaemonConnection> NewNpudConnection(UniqueFd socket) {
  return std::make_unique<NpudConnection>(std::move(socket));
}

}  // namespace npud
