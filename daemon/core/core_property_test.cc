// The coordinator under events in a random order.
#include <gmock/gmock.h>

#include <random>

#include "common/api/capture_state.h"
#include "common/api/status.h"
#include "tests/helpers/core_fixture.h"

namespace npud {
namespace {

using namespace std::chrono_literals;

TEST_F(CoreTest, InAnyOrderOfEventsNoRankIsFalselyDoneOrLeftOpen) {
  std::mt19937 random(4);
  std::set<std::pair<std::string, int64_t>> said_done;
  int captures = 0;
  for (int event = 0; event < 3000; ++event) {
    if (jobs_.empty() || random() % 10 == 0) Connect(100 + event, Trainer(event));
    const FakeJob& job = jobs_[jobs_.size() - 1 - random() % std::min<size_t>(jobs_.size(), 4)];
    const std::string id = std::to_string(captures - static_cast<int>(random() % 3));
    const auto choice = random() % 12;
    if (choice == 0) {
      Start(std::to_string(++captures)).IgnoreError();
    } else if (choice == 1) {
      core_.RemoveProcess(job.id);
    } else if (choice == 2) {
      core_.Cancel(caller_, id).IgnoreError();
    } else if (choice == 3) {
      Advance(std::chrono::milliseconds(random() % 3000));
    } else {
      const auto state = static_cast<v1::State>(1 + random() % 9);
      if (state == v1::DONE) said_done.emplace(id, job.identity.pid);
      Report(job, id, state, state == v1::FINISHING && random() % 2 == 0);
    }
  }
  for (const FakeJob& job : jobs_) core_.RemoveProcess(job.id);
  const v1::CaptureList list = core_.List(caller_);
  ASSERT_GT(list.captures_size(), 100);
  for (const v1::Capture& capture : list.captures()) {
    for (const v1::RankResult& rank : capture.ranks()) {
      ASSERT_TRUE(IsFinal(rank.state()));
      ASSERT_TRUE(rank.state() != v1::DONE || said_done.contains({capture.id(), rank.pid()}));
    }
  }
}

// Three users share a few ids, while ranks and the daemon are killed, with and without its records.
class CoreLifeTest : public CoreTest, public testing::WithParamInterface<int> {
 protected:
  // Keeps its reports as a shim does, and sends them all again when it connects.
  struct Shim : FakeJob {
    bool Arm(const ArmOrder& order) override {
      RankReport report{order.capture_id, order.origin};
      report.result.set_state(v1::ARMED);
      // The trace says which request it is of.
      report.result.set_path(std::to_string(order.options->Integer("iterations")));
      reports.emplace(order.capture_id, report);
      return true;
    }

    std::map<std::string, RankReport> reports;
    bool is_alive = true;
  };

  size_t Below(size_t count) { return random_() % count; }

  void NewCore() {
    std::destroy_at(&core_);
    std::construct_at(&core_, host_, [this](const std::string& key) { unsaved_.insert(key); });
    unsaved_.clear();
    for (Shim& shim : shims_) shim.id = 0;
    for (const auto& [key, record] : disk_) core_.Restore(record);
  }

  void Save() {
    for (const std::string& key : std::exchange(unsaved_, {})) disk_[key] = core_.Record(key);
  }

  void Send(Shim& shim) {
    if (!shim.is_alive) return;
    if (shim.id == 0) shim.id = core_.AddProcess(shim.identity, Trainer(shim.identity.pid), &shim);
    for (const auto& [name, report] : shim.reports) core_.OnReport(shim.id, report);
  }

  void Leave(Shim& shim, Departure departure) {
    core_.RemoveProcess(std::exchange(shim.id, 0), departure);
    if (departure == Departure::kRunsOn) return;
    shim.is_alive = false;
    host_.table.erase(shim.identity.pid);
  }

  void MoveOn(Shim& shim) {
    for (auto& [name, report] : shim.reports) {
      v1::RankResult& result = report.result;
      if (IsFinal(result.state()) || Below(2) == 0) continue;
      result.set_state(static_cast<v1::State>(result.state() + 1));
      result.set_parsing(result.state() == v1::FINISHING && Below(2) == 0);
      if (result.parsing() && shim.id != 0) parsers_.emplace_back(shim.identity, name);
      if (result.parsing() && shim.id != 0) core_.AttachParser(shim.identity, name);
    }
  }

  void Ask() {
    const Caller& caller = callers_[Below(callers_.size())];
    v1::StartCaptureRequest request;
    request.set_id("c" + std::to_string(Below(12)));
    request.mutable_options()->set_iterations(static_cast<int64_t>(1 + Below(2)));
    const auto key = core_.Start(caller, request);
    if (!key.ok()) return;
    for (Shim& shim : shims_) {
      if (shim.id != 0 && Below(2) == 0) Send(shim);
    }
    // What a caller is given for its request is of that request.
    const v1::Capture capture = core_.GetByKey(caller, *key).value();
    for (const v1::RankResult& rank : capture.ranks()) {
      if (!rank.has_path()) continue;
      ASSERT_EQ(rank.path(), std::to_string(request.options().iterations()));
    }
  }

  void DoAnything() {
    if (shims_.empty() || Below(12) == 0) {
      const int64_t pid = 100 + std::ssize(shims_);
      const auto uid = static_cast<uid_t>(1 + Below(2));
      shims_.emplace_back().identity = {pid, uid, "user", std::to_string(pid)};
      host_.table[pid] = {kLauncher, uid};
    }
    Shim& shim = shims_[shims_.size() - 1 - Below(std::min<size_t>(shims_.size(), 4))];
    const size_t choice = Below(40);
    if (choice < 6) return Ask();
    if (choice < 14) return MoveOn(shim);
    if (choice < 26) return Send(shim);
    if (choice < 29) return Leave(shim, static_cast<Departure>(Below(3)));
    if (choice < 33) return Advance(std::chrono::milliseconds(Below(3000)));
    if (choice < 37) return Save();
    if (choice < 38) return core_.Cancel(callers_[Below(callers_.size())], "").IgnoreError();
    if (Below(4) == 0) disk_.clear();
    NewCore();
  }

  const std::vector<Caller> callers_ = {{"user1", 1}, {"user2", 2}, {"root", 0, true}};
  std::mt19937 random_{static_cast<uint32_t>(GetParam())};
  std::deque<Shim> shims_;
  std::vector<std::pair<ProcessIdentity, std::string>> parsers_;
  std::set<std::string> unsaved_;
  std::map<std::string, daemon::StoredCapture> disk_;
};

TEST_P(CoreLifeTest, EveryCaptureEndsAndIsOfItsOwnRequest) {
  for (int history = 0; history < 20; ++history) {
    disk_.clear();
    NewCore();
    shims_.clear();
    for (int event = 0; event < 200 && !HasFailure(); ++event) {
      ++host_.unix_ms;
      DoAnything();
    }
    // The ranks die before the daemon does, while it is down, or not at all.
    const bool daemon_dies = Below(2) == 0;
    Save();
    if (daemon_dies) NewCore();
    for (Shim& shim : shims_) Leave(shim, static_cast<Departure>(Below(3)));
    for (const auto& [owner, name] : std::exchange(parsers_, {})) {
      core_.DetachParser(owner, name, std::nullopt);
    }
    Advance(Coordinator::kSilenceTimeout);
    EXPECT_EQ(core_.NextDeadline(), std::nullopt);

    const Caller& root = callers_.back();
    const v1::CaptureList list = core_.List(root);
    for (const v1::Capture& capture : list.captures()) {
      ASSERT_TRUE(IsFinal(capture.state())) << capture.DebugString();
      for (const v1::RankResult& rank : capture.ranks()) {
        ASSERT_TRUE(IsFinal(rank.state())) << capture.DebugString();
        const auto has_finished = [&](const auto& entry) {
          return entry.second.origin.created_unix_ms == capture.created_unix_ms() &&
                 entry.second.result.state() == v1::DONE;
        };
        ASSERT_TRUE(rank.state() != v1::DONE ||
                    std::ranges::any_of(shims_[rank.pid() - 100].reports, has_finished));
      }
    }
    // The end was announced, so that it is saved too.
    Save();
    for (const auto& [key, record] : disk_) {
      for (const auto& rank : record.capture().ranks()) ASSERT_TRUE(IsFinal(rank.state()));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, CoreLifeTest, testing::Range(0, 10));

}  // namespace
}  // namespace npud
