#include "shim/native/connection.h"

#include <gmock/gmock.h>
#include <poll.h>

#include <filesystem>

#include "ipc/local_socket.h"

namespace npud::shim {
namespace {

using testing::ElementsAre;

struct Failing : Feature {
  ipc::Capability capability() const override { return ipc::Capability::kCapture; }
  void OnMessage(const ipc::Message&, Lock& lock) override {
    ++calls;
    lock.unlock();
    throw std::bad_alloc();
  }
  void OnMessageWhileOff(const ipc::Message& message) override { refused += message.type(); }
  int calls = 0;
  std::string refused;
};

struct Echo : Feature {
  explicit Echo(Connection& connection) : connection(connection) {}
  ipc::Capability capability() const override { return ipc::Capability::kStacks; }
  void OnMessage(const ipc::Message& message, Lock&) override { connection.Send(message); }
  Connection& connection;
};

bool Readable(const UniqueFd& fd) {
  pollfd watched{fd.get(), POLLIN, 0};
  return poll(&watched, 1, 20'000) == 1;
}

TEST(Connection, AFeatureThatThrowsIsWithdrawnAndTheOthersGoOn) {
  const std::string dir = testing::TempDir() + "connection" + std::to_string(getpid());
  std::filesystem::create_directory(dir);
  const UniqueFd listener = ipc::Listen(SOCK_SEQPACKET, dir + ipc::kJobsSocket);
  StepCounter steps;
  Connection connection(steps, {{dir}}, {.capabilities = {"capture", "stacks"}});
  Failing failing;
  Echo echo(connection);
  connection.Start({&failing, &echo});
  const UniqueFd daemon(Readable(listener) ? accept(listener.get(), nullptr, nullptr) : -1);
  const auto next = [&] {
    ipc::Message message;
    if (Readable(daemon)) ipc::Receive(daemon.get(), &message);
    return message;
  };

  EXPECT_THAT(next().GetAll("capability"), ElementsAre("capture", "stacks"));
  ipc::Send(daemon.get(), ipc::Message("one"));
  EXPECT_EQ(next().type(), "one");
  EXPECT_THAT(next().GetAll("capability"), ElementsAre("stacks"));
  connection.SetFacts({.capabilities = {"capture", "stacks"}, .rank = 1});
  EXPECT_THAT(next().GetAll("capability"), ElementsAre("stacks"));
  ipc::Send(daemon.get(), ipc::Message("two"));
  EXPECT_EQ(next().type(), "two");

  Lock lock = connection.Acquire();
  connection.Close();
  lock.unlock();
  connection.Join();
  EXPECT_EQ(failing.calls, 1);
  EXPECT_EQ(failing.refused, "onetwo");
  std::filesystem::remove_all(dir);
}

}  // namespace
}  // namespace npud::shim
