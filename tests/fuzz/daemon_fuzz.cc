// What reaches the core from shims, status pages, callers and the state file; and the small parsers
// of records, scrapes and file chunks.
#include "common/api/file_chunks.h"
#include "common/api/rules.h"
#include "common/dyno/fabric.h"
#include "daemon/core/step_times.h"
#include "daemon/metrics/metrics_server.h"
#include "daemon/shims/shim_messages.h"
#include "ipc/codec.h"
#include "ipc/status_page.h"
#include "tests/fuzz/targets.h"

namespace npud::fuzz {
namespace {

struct StillHost : Host {
  std::string Name() const override { return "host"; }
  Time Now() const override { return now; }
  int64_t NowUnixMs() const override { return 1'000'000; }
  std::optional<ProcessEntry> FindProcess(int64_t) const override { return std::nullopt; }

  Time now;
};

struct DeafJob : JobLink {
  bool Arm(const ArmOrder& order) override {
    Require(!order.options_for_shim.empty());
    return ToMessage(ToArm(order)).Has("capture");
  }
  void Cancel(const std::string&) override {}
  void Release(const std::string&, std::optional<int64_t>, int) override {}
  Features features() override { return {}; }
};

void ReadAsPage(std::string_view bytes) {
  ipc::StatusPage page;
  bytes.copy(reinterpret_cast<char*>(&page), sizeof page);
  const StepReader::History history{page.timed_steps,
                                    ipc::StepSecondsUpTo(page, page.timed_steps, UINT64_MAX)};
  DescribeSteps(history, {});
  SlowdownDetector detector(1.5);
  detector.Observe(history, false);
  detector.slowdown();
}

void Apply(const std::string& line, Coordinator& core, ProcessId process) {
  const Caller caller{"one", 1};
  const ipc::Message message = AsMessage(line);
  StackReader::Stacks stacks;
  if (const auto answer = ipc::As<ipc::Stacks>(message)) ReadStacks(*answer, stacks);
  if (const auto facts = ipc::As<ipc::Facts>(message)) core.UpdateProcess(process, ToFacts(*facts));
  if (message.type() == "cancel") core.Cancel(caller, message.Get("capture")).IgnoreError();
  if (const auto report = ToReport(ipc::As<ipc::Report>(message).value_or(ipc::Report())))
    core.OnReport(process, *report);
  if (v1::StartCaptureRequest start; start.ParseFromString(line))
    core.Start(caller, start).IgnoreError();
  if (v1::ReleaseRequest release; release.ParseFromString(line))
    core.Release(caller, release).IgnoreError();
  if (v1::Rule rule; rule.ParseFromString(line) && Normalize(rule).ok()) DescribeTrigger(rule);
}

}  // namespace

void Daemon(std::string_view bytes) {
  ReadAsPage(bytes);
  dyno::fabric::ParseRecord(bytes);
  Require(AnswerScrape(std::string(bytes), [] { return "up 1\n"; }).starts_with("HTTP/1.1 "));
  if (bytes.starts_with("\x28\xb5")) ChunkCodec().Unpack(bytes);

  StillHost host;
  DeafJob job;
  Coordinator core(host, [](const std::string&) {});
  const ProcessId process = core.AddProcess({1, 1, "one", "a"}, {.default_target = true}, &job);
  for (const std::string& line : SplitList(bytes, '\n')) {
    Apply(line, core, process);
    host.now += std::chrono::milliseconds(700);
    core.Expire();
  }
  const Caller stranger{"two", 2};
  Require(core.List(stranger).captures().empty() && core.Status(stranger).processes().empty());
  if (daemon::StoredCapture record; record.ParseFromString(std::string(bytes)))
    core.Restore(record);
  core.Status({.sees_all_jobs = true});
  core.RemoveProcess(process);
  const v1::CaptureList all = core.List({.sees_all_jobs = true});
  for (const v1::Capture& capture : all.captures()) core.Record(capture.id());
}

}  // namespace npud::fuzz
