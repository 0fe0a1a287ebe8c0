// The agent on real sockets, against a thread that steps. Its main use is under the sanitizers.
#include "shim/native/agent.h"

#include <gtest/gtest.h>
#include <poll.h>

#include <filesystem>
#include <random>

#include "ipc/local_socket.h"

namespace npud::shim {
namespace {

constexpr int kPatienceMs = 20'000;

class AgentTest : public testing::Test {
 protected:
  AgentTest() {
    std::filesystem::create_directory(dir_);
    listener_ = ipc::Listen(SOCK_SEQPACKET, dir_ + ipc::kJobsSocket);
    const ipc::Facts facts{.target = true, .step_source = "test"};
    agent_.emplace(steps_, Agent::Options{{{dir_}}, pthread_self(), [](auto) { return true; }},
                   facts);
    job_ = std::thread([this] { Train(); });
  }

  ~AgentTest() override {
    stop_ = true;
    job_.join();
    std::filesystem::remove_all(dir_);
  }

  // Finishes each capture at the step at which it claims it.
  void Train() {
    while (!stop_) {
      const auto request = steps_.Advance() ? agent_->captures.Claim(true) : std::nullopt;
      if (!request) continue;
      agent_->captures.Change([&](CaptureTracker& tracker) {
        tracker.Apply(request->capture, Transition::kRecording, {}, Clock::now());
        tracker.End(request->capture, {ipc::State::kDone}, {.start_step = steps_.step()});
      });
    }
  }

  static bool Readable(const UniqueFd& fd) {
    pollfd watched{fd.get(), POLLIN, 0};
    return poll(&watched, 1, kPatienceMs) == 1;
  }

  void Accept() {
    ASSERT_TRUE(Readable(listener_));
    daemon_.reset(accept(listener_.get(), nullptr, nullptr));
    ipc::Message hello;
    UniqueFd page;
    ASSERT_TRUE(Readable(daemon_));
    ASSERT_EQ(ipc::Receive(daemon_.get(), &hello, &page), ipc::Transfer::kDone);
    page_ = ipc::MapStatusPage(page.get());
    ASSERT_NE(page_, nullptr);
  }

  void Arm(const std::string& id, int64_t start_step) {
    ipc::Message arm("arm");
    arm.Set("capture", id).Set("option.start_step", start_step).Set("option.iterations", 1);
    arm.Set("option.log_file", dir_).Set("option.max_duration_s", 300);
    ASSERT_EQ(ipc::Send(daemon_.get(), arm), ipc::Transfer::kDone);
  }

  ipc::Message AwaitEnd(const std::string& id) {
    ipc::Message report;
    while (Readable(daemon_) && ipc::Receive(daemon_.get(), &report) == ipc::Transfer::kDone) {
      if (report.Get("capture") == id && report.Get("state") != "armed") return report;
    }
    return {};
  }

  const std::string dir_ = testing::TempDir() + "agent" + std::to_string(getpid());
  UniqueFd listener_;
  UniqueFd daemon_;
  ipc::PageView page_;
  StepCounter steps_;
  std::optional<Agent> agent_;
  std::atomic<bool> stop_{false};
  std::thread job_;
};

TEST_F(AgentTest, ARequestThatRacesItsStepIsRefusedOrCapturesExactlyThatStep) {
  ASSERT_NO_FATAL_FAILURE(Accept());
  std::mt19937 random(8);
  for (int round = 0; round < 300; ++round) {
    const int64_t start = page_->step + (int64_t{1} << random() % 18);
    Arm(std::to_string(round), start);
    const ipc::Message report = AwaitEnd(std::to_string(round));
    if (report.Get("state") == "refused") continue;
    ASSERT_EQ(report.Get("state"), "done") << report.Get("error");
    ASSERT_EQ(report.GetInt("start_step"), start);
  }
}

TEST_F(AgentTest, AfterNonsenseItReconnectsAndReportsAgain) {
  ASSERT_NO_FATAL_FAILURE(Accept());
  Arm("c", -1);
  ASSERT_EQ(AwaitEnd("c").Get("state"), "done");
  ASSERT_EQ(write(daemon_.get(), "nonsense", 8), 8);
  ASSERT_NO_FATAL_FAILURE(Accept());
  EXPECT_EQ(AwaitEnd("c").Get("state"), "done");
}

}  // namespace
}  // namespace npud::shim
