#include <gmock/gmock.h>
#include <poll.h>
#include <sys/socket.h>

#include <csignal>
#include <future>
#include <random>

#include "certs/authority.h"
#include "common/net/dial.h"
#include "common/net/tcp.h"
#include "tests/helpers/temp_folder.h"

namespace npud::net {
namespace {

using Role = certs::TlsContext::Role;
using testing::HasSubstr;

constexpr char kLoopback[] = "127.0.0.1";
constexpr std::chrono::minutes kPatience{2};

Deadline In(int milliseconds) {
  return std::chrono::steady_clock::now() + std::chrono::milliseconds(milliseconds);
}

std::string RandomBytes(size_t count) {
  std::mt19937 random(8);
  std::string bytes(count, '\0');
  for (char& each : bytes) each = static_cast<char>(random());
  return bytes;
}

class NetTest : public testing::Test {
 protected:
  NetTest() {
    std::signal(SIGPIPE, SIG_IGN);
    EXPECT_EQ(StartIoThread(), absl::OkStatus());
  }

  int port() const {
    const std::string address = LocalAddress(listener_.get());
    return std::stoi(address.substr(address.find(':') + 1));
  }
  Stream Connect() const { return Await(Dial(kLoopback, port(), "", nullptr, kPatience)).value(); }
  Stream Accept() const {
    EXPECT_TRUE(WaitFor(listener_.get(), POLLIN, patience_));
    return Stream(UniqueFd(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK)));
  }

  // The CA `name` is made at its first use, with a server.crt for `host`.
  certs::TlsContext Context(const std::string& name, Role role, const char* host = kLoopback) {
    if (certs::IsAbsent(folder_ / name)) {
      EXPECT_TRUE(certs::Authority::Init(folder_ / name, {.hosts = {host}, .days = 1}, 1).ok());
    }
    certs::KeyPassword none;
    return certs::TlsContext::Load(folder_ / name, role, none).value();
  }

  // Dials a server that takes `connections`. The first that passes it is left in server_.
  absl::StatusOr<Stream> DialTls(const certs::TlsContext& server, const certs::TlsContext& client,
                                 const std::string& other_name = "", int connections = 1) {
    const auto serving = std::async(std::launch::async, [&] {
      for (int count = 0; count < connections; ++count) {
        Stream stream = Accept();
        if (stream.StartTls(server.NewSession(), patience_).ok()) {
          EXPECT_TRUE(stream.Write("!", patience_).ok());  // As gRPC sends its settings.
          server_.emplace(std::move(stream));
          return;
        }
        refused_.push_back(std::move(stream));
      }
    });
    return Await(Dial(kLoopback, port(), other_name, &client, kPatience));
  }

  const Deadline patience_ = std::chrono::steady_clock::now() + kPatience;
  const UniqueFd listener_ = ListenTcp(kLoopback, 0).value();
  TempFolder folder_;
  std::optional<Stream> server_;
  std::vector<Stream> refused_;  // Closing one could reset it before the client has read why.
};

TEST_F(NetTest, ForEachRunsEveryIndexOnceAndNoMoreAtATimeThanItsWidth) {
  std::mt19937 random(3);
  for (int round = 0; round < 50; ++round) {
    const size_t width = 1 + random() % 8;
    std::vector<int> runs(random() % 30);
    size_t running = 0;
    size_t most = 0;
    const std::function<Task(size_t)> work = [&](size_t index) -> Task {
      most = std::max(most, ++running);
      const Event turn;
      turn.Set();
      co_await turn.Wait();
      ++runs[index];
      --running;
    };
    RunAndWait([&] { return ForEach(runs.size(), width, work); });
    EXPECT_THAT(runs, testing::Each(1));
    EXPECT_LE(most, width);
    EXPECT_TRUE(most > 1 || std::min(width, runs.size()) <= 1);
  }
}

TEST(JoinHostPort, BracketsAnIpv6Address) {
  EXPECT_EQ(JoinHostPort("node", 1778), "node:1778");
  EXPECT_EQ(JoinHostPort("::1", 1778), "[::1]:1778");
}

TEST_F(NetTest, ATakenPortIsNamed) {
  const absl::Status status = ListenTcp(kLoopback, port()).status();
  EXPECT_TRUE(absl::IsAlreadyExists(status));
  EXPECT_THAT(status.ToString(), HasSubstr(LocalAddress(listener_.get())));
}

TEST_F(NetTest, AReadThatTimesOutLosesNothingAndAClosedPeerIsUnavailable) {
  Stream client = Connect();
  Stream server = Accept();
  EXPECT_EQ(PeerAddress(server.fd()), LocalAddress(client.fd()));
  ASSERT_TRUE(client.Write("ab", patience_).ok());
  EXPECT_EQ(server.Peek(2, patience_).value(), "ab");
  EXPECT_TRUE(absl::IsDeadlineExceeded(server.Read(3, In(1)).status()));
  ASSERT_TRUE(client.Write("c", patience_).ok());
  client.Finish(In(0));
  EXPECT_EQ(server.Read(3, patience_).value(), "abc");
  EXPECT_TRUE(absl::IsUnavailable(server.Read(1, patience_).status()));
}

TEST_F(NetTest, AWriteToAPeerThatDoesNotReadEndsAtItsDeadline) {
  Stream client = Connect();
  const std::string bytes(1 << 20, 'x');
  absl::Status status;
  for (int count = 0; count < 1000 && status.ok(); ++count) status = client.Write(bytes, In(1));
  EXPECT_TRUE(absl::IsDeadlineExceeded(status)) << status;
}

TEST_F(NetTest, BytesCrossTlsAndBothKindsOfBridgeUnchangedHoweverTheyAreCut) {
  const certs::TlsContext server = Context("ca", Role::kServer);
  const certs::TlsContext tls = Context("ca", Role::kClient);
  Stream dialled = DialTls(server, tls).value();
  EXPECT_TRUE(dialled.NegotiatedHttp2());
  EXPECT_FALSE(certs::IsPeer(server_->tls()));
  int ends[2];
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
  RunAndWait([&]() -> Task { co_return StartBridge(std::move(dialled), UniqueFd(ends[0])); });
  Stream client{UniqueFd(ends[1])};
  ASSERT_EQ(client.Read(1, patience_).value(), "!");
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
  const UniqueFd bridged(ends[0]);
  const auto bridge = std::async(std::launch::async, [&] { server_->Bridge(bridged.get()); });
  Stream local{UniqueFd(ends[1])};  // Closing it ends the bridge.

  const std::string bytes = RandomBytes(1 << 20);
  std::mt19937 random(9);
  for (const auto& [from, to] : {std::pair(&client, &local), std::pair(&local, &client)}) {
    auto sent = std::async(std::launch::async, &Stream::Write, from, bytes, patience_);
    for (size_t at = 0, size = 0; at < bytes.size(); at += size) {
      size = std::min<size_t>(1 + random() % 40'000, bytes.size() - at);
      ASSERT_TRUE(to->Read(size, patience_).value() == bytes.substr(at, size)) << at;
    }
    EXPECT_EQ(sent.get(), absl::OkStatus());
  }
}

TEST_F(NetTest, ACertificateMayBeForTheAddressOrTheOtherName) {
  const auto named = Context("named", Role::kServer, "node1");
  const auto client = Context("named", Role::kClient);
  EXPECT_EQ(DialTls(named, client, "node1").status(), absl::OkStatus());
  EXPECT_THAT(DialTls(named, client, "node2", 2).status().ToString(),
              HasSubstr("valid for node1, not for '127.0.0.1'"));
  const auto numbered = Context("numbered", Role::kServer);
  EXPECT_EQ(DialTls(numbered, Context("numbered", Role::kClient), "node1", 2).status(),
            absl::OkStatus());
}

TEST_F(NetTest, EachSideRefusesAnotherAuthorityAndTheErrorSaysWhich) {
  const auto server = Context("ours", Role::kServer);
  const absl::Status status = DialTls(server, Context("theirs", Role::kClient)).status();
  EXPECT_TRUE(absl::IsUnauthenticated(status));
  EXPECT_THAT(status.ToString(), HasSubstr("server.crt was not issued by"));
  folder_.Write("theirs/ca.crt", folder_.Read("ours/ca.crt"));
  EXPECT_THAT(DialTls(server, Context("theirs", Role::kClient)).status().ToString(),
              HasSubstr("the daemon refused " + folder_ / "theirs/client.crt"));
  EXPECT_FALSE(server_.has_value());
}

TEST_F(NetTest, AServerThatNeverAnswersTheHandshakeIsNotBlamedOnCertificates) {
  const auto tls = Context("ca", Role::kClient);
  const absl::Status status =
      Await(Dial(kLoopback, port(), "", &tls, std::chrono::milliseconds(50))).status();
  EXPECT_FALSE(status.ok() || absl::IsUnauthenticated(status)) << status;
}

}  // namespace
}  // namespace npud::net
