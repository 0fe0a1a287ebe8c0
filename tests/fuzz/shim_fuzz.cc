// A daemon's orders, one on each line, as the shim's thread takes them while the job steps.
#include "common/base/text.h"
#include "shim/native/capture_tracker.h"
#include "tests/fuzz/targets.h"

void npud::fuzz::Shim(std::string_view bytes) {
  shim::StepCounter steps;
  shim::CaptureTracker tracker(steps, pthread_self());
  const ipc::Message facts = AsMessage("facts;step_source=s;target=1;option=iterations");
  shim::Time now = shim::Clock::now();
  for (const std::string& line : SplitList(bytes, '\n')) {
    const ipc::Message order = AsMessage(line);
    const std::string id = order.Get("capture");
    if (order.type() == "arm" && !tracker.Repeat(id)) {
      shim::Plan plan = shim::Plan::FromArm(order);
      const std::string refusal = shim::CheckAgainstFacts(facts, plan) + tracker.WhyTooLate(plan);
      refusal.empty() ? tracker.Arm(plan, now, 1'000'000) : tracker.Refuse(plan, refusal);
    } else if (order.type() == "release") {
      const int64_t step = order.GetInt("start_step", -1);
      tracker.Release(id, step >= 0 ? std::optional(step) : std::nullopt, order.GetInt("round"));
    } else if (order.type() == "cancel") {
      tracker.RequestStop(id, {"cancelled", "cancelled"}, now);
    } else if (steps.Advance() && tracker.Claim(true, pthread_self(), now)) {
      tracker.Update(std::string(tracker.plan()->id),
                     AsMessage("report;state=running;phase=recording"), now);
    }
    now += std::chrono::milliseconds(line.size() * line.size());
    Require(tracker.Advance(now).next > now);
    // Only the job's Python, having checked the data, can say that.
    tracker.Flush([](const ipc::Message& report) {
      Require(report.Get("state") != "done");
      return true;
    });
  }
}
