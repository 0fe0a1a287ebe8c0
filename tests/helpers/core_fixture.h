// A coordinator with a fake clock, process table and jobs.
#pragma once

#include <gtest/gtest.h>

#include <deque>

#include "common/api/option_text.h"
#include "daemon/core/coordinator.h"

namespace npud {

class FakeHost : public Host {
 public:
  std::string Name() const override { return "node"; }
  Time Now() const override { return now; }
  int64_t NowUnixMs() const override { return unix_ms; }
  std::optional<ProcessEntry> FindProcess(int64_t pid) const override {
    return table.contains(pid) ? std::optional(table.at(pid)) : std::nullopt;
  }

  Time now;
  int64_t unix_ms = 1'000'000;
  std::map<int64_t, ProcessEntry> table;
};

struct FakeJob : JobLink, StepReader {
  Features features() override { return {.steps = this}; }
  bool Arm(const ArmOrder& order) override {
    orders.push_back("arm " + order.capture_id);
    armed = {order.capture_id, order.origin};
    total_ranks = order.total_ranks;
    return true;
  }
  void Cancel(const std::string& id) override { orders.push_back("cancel " + id); }
  void Release(const std::string& id, std::optional<int64_t> step, int) override {
    orders.push_back("release " + id + " " + std::to_string(step.value_or(-1)));
  }
  Progress ReadProgress() const override { return {.step = 7}; }
  History ReadHistory() const override { return {}; }

  ProcessIdentity identity;
  ProcessId id = 0;
  std::vector<std::string> orders;
  RankReport armed;  // What a report on its latest capture repeats.
  int64_t total_ranks = 0;
};

class CoreTest : public testing::Test {
 protected:
  static constexpr int64_t kLauncher = 99;

  static ProcessFacts Trainer(int64_t rank) { return {.default_target = true, .rank = rank}; }

  FakeJob& Connect(int64_t pid, ProcessFacts facts, uid_t uid = 1) {
    FakeJob& job = jobs_.emplace_back();
    job.identity = {pid, uid, "user" + std::to_string(uid), std::to_string(pid)};
    host_.table[pid] = {pid == kLauncher ? 1 : kLauncher, uid};
    job.id = core_.AddProcess(job.identity, std::move(facts), &job);
    return job;
  }

  absl::StatusOr<std::string> Start(const std::string& id, const std::string& field = "",
                                    const std::string& text = "") {
    v1::StartCaptureRequest request;
    request.set_id(id);
    request.mutable_options()->set_iterations(2);
    request::OptionSet selector(request::SelectorTable());
    auto options = ToOptionSet(request.options(), request::TraceTable()).value();
    if (!field.empty() && !selector.Set(field, text).ok()) {
      EXPECT_EQ(options.Set(field, text).error(), "");
    }
    Store(selector, *request.mutable_selector());
    Store(options, *request.mutable_options());
    return core_.Start(caller_, request);
  }

  void Report(const FakeJob& job, const std::string& id, v1::State state, bool parsing = false) {
    RankReport report{id, {.rank_count = 2}};
    report.result.set_state(state);
    report.result.set_parsing(parsing);
    core_.OnReport(job.id, report);
  }

  // As a shim does, with what it was armed with.
  void Answer(const FakeJob& job, v1::State state) {
    RankReport report = job.armed;
    report.result.set_state(state);
    core_.OnReport(job.id, report);
  }

  void Restart(const std::vector<daemon::StoredCapture>& records = {}) {
    std::destroy_at(&core_);
    std::construct_at(&core_, host_, [](const std::string&) {});
    for (const daemon::StoredCapture& record : records) core_.Restore(record);
  }

  void Reconnect(FakeJob& job) { job.id = core_.AddProcess(job.identity, Trainer(0), &job); }

  void Advance(std::chrono::milliseconds time) {
    host_.now += time;
    core_.Expire();
  }

  v1::Capture Get(const std::string& id) { return core_.Get(caller_, id).value(); }

  std::vector<int64_t> Pids(const absl::StatusOr<std::string>& id) {
    std::vector<int64_t> pids;
    const v1::Capture capture = Get(id.value());
    for (const auto& rank : capture.ranks()) pids.push_back(rank.pid());
    return pids;
  }

  FakeHost host_;
  std::deque<FakeJob> jobs_;
  Coordinator core_{host_, [](const std::string&) {}};
  Caller caller_{"user1", 1};
};

}  // namespace npud
