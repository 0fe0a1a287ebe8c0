#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/create_channel_posix.h>

#include <thread>

#include "client/rpc/daemon_connection.h"
#include "npud/v1/npud.grpc.pb.h"

namespace npud {
namespace {

constexpr std::chrono::seconds kCallTimeout{10};
constexpr int kMaxReplyBytes = 256 << 20;
constexpr int kThreadsForOneHost = 10;
constexpr int kThreadsForManyHosts = 31;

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

// Never destroyed, since its thread runs until the process exits.
grpc::CompletionQueue& Queue() {
  static auto* const queue = new grpc::CompletionQueue();
  return *queue;
}

// gRPC does not notice when one of its own threads cannot start, and then hangs.
bool HasRoomForThreads(int count) {
  std::vector<std::jthread> threads;
  std::promise<void> counted;  // Destroyed first, which lets the threads end.
  const std::shared_future<void> end = counted.get_future();
  try {
    while (std::ssize(threads) < count) threads.emplace_back([end] { end.wait(); });
  } catch (const std::system_error&) {
    return false;
  }
  return true;
}

// The tag of one operation on the queue.
struct Completion {
  net::Event done;
  bool ok = false;
};

void DeliverCompletions() {
  void* tag = nullptr;
  for (bool ok = false; Queue().Next(&tag, &ok);) {
    static_cast<Completion*>(tag)->ok = ok;
    static_cast<Completion*>(tag)->done.Set();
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
    arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
    stub_ = v1::Npud::NewStub(
        grpc::CreateCustomInsecureChannelFromFd("npud", socket.release(), arguments));
  }

  net::Async<v1::Version> Version() override { return Call(&Stub::AsyncGetVersion, {}); }
  net::Async<v1::HostStatus> Status() override { return Call(&Stub::AsyncGetStatus, {}); }
  net::Async<v1::CaptureList> List() override { return Call(&Stub::AsyncListCaptures, {}); }
  net::Async<v1::Capture> Start(const v1::StartCaptureRequest& request) override {
    return Call(&Stub::AsyncStartCapture, request);
  }
  net::Async<v1::Capture> Cancel(const std::string& id) override {
    return Call(&Stub::AsyncCancelCapture, Ref(id));
  }
  net::Async<v1::Capture> CancelOwn(const std::string& id) override {
    v1::CaptureRef ref = Ref(id);
    ref.set_own_only(true);
    return Call(&Stub::AsyncCancelCapture, ref);
  }
  net::Async<v1::Capture> Finish(const std::string& id) override {
    v1::CaptureRef ref = Ref(id);
    ref.set_own_only(true);
    ref.set_finish(true);
    return Call(&Stub::AsyncCancelCapture, ref);
  }
  net::Async<v1::Capture> Preview(const v1::StartCaptureRequest& request) override {
    return Call(&Stub::AsyncPreviewCapture, request);
  }

  net::Async<v1::Capture> Release(const v1::ReleaseRequest& request) override {
    return Call(&Stub::AsyncReleaseCapture, request);
  }
  net::Async<v1::Capture> SetMonitor(const v1::MonitorOptions& options) override {
    return Call(&Stub::AsyncSetMonitor, options);
  }
  net::Async<v1::FileList> ListFiles(const std::string& id) override {
    return Call(&Stub::AsyncListFiles, Ref(id));
  }
  net::Async<v1::HostStatus> StepTimes() override {
    v1::GetStatusRequest request;
    request.set_step_times(true);
    return Call(&Stub::AsyncGetStatus, request);
  }
  net::Async<v1::StackList> Stacks(const v1::Selector& selector) override {
    return Call(&Stub::AsyncGetStacks, selector);
  }
  net::Async<v1::RecordList> Records(const v1::GetRecordsRequest& request) override {
    return Call(&Stub::AsyncGetRecords, request);
  }
  net::Async<v1::Rule> AddRule(const v1::Rule& rule) override {
    return Call(&Stub::AsyncAddRule, rule);
  }
  net::Async<v1::Rule> CancelRule(const std::string& id) override {
    return Call(&Stub::AsyncCancelRule, Ref<v1::RuleRef>(id));
  }
  net::Async<v1::RuleList> ListRules() override { return Call(&Stub::AsyncListRules, {}); }
  bool IsDynolog() const override { return false; }

  absl::Status ReadFile(const v1::ReadFileRequest& request, const ChunkSink& sink) override {
    grpc::ClientContext context;
    const auto reader = stub_->ReadFile(&context, request);
    absl::Status status;
    for (v1::FileChunk chunk; status.ok() && reader->Read(&chunk);) status = sink(chunk);
    if (!status.ok()) context.TryCancel();
    status.Update(FromGrpc(reader->Finish()));
    return status;
  }

  asio::awaitable<absl::Status> Watch(const std::string& id, const Observer& observer) override {
    grpc::ClientContext context;
    Completion step;
    const auto reader = stub_->AsyncWatchCapture(&context, Ref(id), &Queue(), &step);
    co_await step.done.Wait();
    bool wants_more = true;
    while (step.ok && wants_more) {
      v1::Capture capture;
      reader->Read(&capture, &(step = Completion()));
      co_await step.done.Wait();
      if (step.ok) wants_more = observer(std::move(capture));
    }
    if (!wants_more) context.TryCancel();
    grpc::Status status;
    reader->Finish(&status, &(step = Completion()));
    co_await step.done.Wait();
    co_return wants_more ? FromGrpc(status) : absl::OkStatus();
  }

 private:
  using Stub = v1::Npud::Stub;
  template <typename Request, typename Reply>
  using Method = std::unique_ptr<grpc::ClientAsyncResponseReader<Reply>> (Stub::*)(
      grpc::ClientContext*, const Request&, grpc::CompletionQueue*);

  template <typename Request, typename Reply>
  net::Async<Reply> Call(Method<Request, Reply> method, Request request) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kCallTimeout);
    Reply reply;
    grpc::Status status;
    Completion finished;
    const auto reader = (*stub_.*method)(&context, request, &Queue());
    request = Request();  // gRPC has its bytes, and hundreds of calls are in flight.
    reader->Finish(&reply, &status, &finished);
    co_await finished.done.Wait();
    if (!status.ok()) co_return FromGrpc(status);
    co_return reply;
  }

  std::unique_ptr<Stub> stub_;
};

}  // namespace

absl::Status StartRpcThreads(size_t host_count) {
  static const absl::Status status = [&] {
    const int needed = host_count > 1 ? kThreadsForManyHosts : kThreadsForOneHost;
    if (!HasRoomForThreads(needed)) return net::ThreadLimitError();
    Queue();  // Starts gRPC's own threads.
    if (absl::Status started = net::StartIoThread(); !started.ok()) return started;
    try {
      std::thread(DeliverCompletions).detach();
      return absl::OkStatus();
    } catch (const std::system_error&) {
      return net::ThreadLimitError();
    }
  }();
  return status;
}

std::shared_ptr<DaemonConnection> NewNpudConnection(UniqueFd socket) {
  return std::make_shared<NpudConnection>(std::move(socket));
}

}  // namespace npud
