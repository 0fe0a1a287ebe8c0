// A daemon's orders, one on each line, as the shim's thread takes them while the job steps.
#include "common/base/text.h"
#include "ipc/codec.h"
#include "shim/native/capture_tracker.h"
#include "tests/fuzz/targets.h"

void npud::fuzz::Shim(std::string_view bytes) {
  shim::StepCounter steps;
  shim::CaptureTracker tracker(steps, pthread_self());
  const ipc::Facts facts{.target = true, .step_source = "s", .honoured_options = {"iterations"}};
  shim::Time now = shim::Clock::now();
  for (const std::string& line : SplitList(bytes, '\n')) {
    const ipc::Message order = AsMessage(line);
    if (const auto arm = ipc::As<ipc::Arm>(order); arm && !tracker.Repeat(arm->capture)) {
      shim::Plan plan = shim::Plan::For({*arm});
      Expected<void> ready = shim::CheckAgainstFacts(facts, plan);
      if (ready.ok()) ready = tracker.CheckInTime(plan);
      ready =
          ready.ok() ? tracker.Arm(plan, now, 1'000'000) : tracker.Refuse(plan, ready.problem());
    } else if (const auto release = ipc::As<ipc::Release>(order)) {
      tracker.Release(*release);
    } else if (const auto cancel = ipc::As<ipc::Cancel>(order)) {
      tracker.RequestStop(cancel->capture, {ipc::State::kCancelled, "cancelled"}, now);
    } else if (steps.Advance() && tracker.Claim(true, pthread_self(), now)) {
      tracker.Apply(tracker.plan()->id(), shim::Transition::kRecording, {}, now);
    }
    now += std::chrono::milliseconds(line.size() * line.size());
    Require(tracker.Advance(now).next > now);
    // Only the job's Python, having checked the data, can say that.
    tracker.Flush([](const ipc::Report& report) {
      Require(report.state != ipc::State::kDone);
      return true;
    });
  }
}
