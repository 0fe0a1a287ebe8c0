#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <filesystem>
#include <random>

#include "ipc/local_socket.h"
#include "ipc/message.h"
#include "ipc/status_page.h"

namespace npud::ipc {
namespace {

using namespace std::string_literals;

std::string RandomBytes(std::mt19937& random, size_t most) {
  std::string bytes(random() % (most + 1), '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

TEST(Message, KeepsTheReleasedLayout) {
  EXPECT_EQ(Message("hi").Set("k", 7).Encode(), "NP\1\0\2\0\0\0hi\1\0\0\0k\1\0\0\0007"s);
}

TEST(Message, ReadsANewerVersion) {
  EXPECT_EQ(Message::Decode("NP\x09\0\2\0\0\0hi"s), Message("hi"));
}

TEST(Message, AnyBytesSurviveAndDamageIsNeverMisread) {
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    Message message(RandomBytes(random, 8));
    for (auto n = random() % 5; n > 0; --n) {
      message.Add(RandomBytes(random, 6), RandomBytes(random, 30));
    }
    std::string bytes = message.Encode();
    ASSERT_EQ(Message::Decode(bytes), message);

    bytes[4 + random() % (bytes.size() - 4)] = static_cast<char>(random());
    bytes.resize(bytes.size() - random() % 3);
    if (const auto decoded = Message::Decode(bytes)) {
      ASSERT_EQ(decoded->Encode(), bytes);
    }
  }
}

TEST(Message, IntegersAreWholeOrAbsent) {
  Message message("m");
  message.Set("good", -5).Set("junk", "5x").Set("huge", "99999999999999999999");
  EXPECT_EQ(message.GetInt("good"), -5);
  for (const char* key : {"junk", "huge", "absent"}) EXPECT_EQ(message.GetInt(key, 9), 9);
}

TEST(LocalSocket, CarriesAPageThroughALongPath) {
  const std::string folder = testing::TempDir() + std::to_string(getpid()) + std::string(150, 'x');
  std::filesystem::create_directory(folder);
  const UniqueFd listener = Listen(SOCK_SEQPACKET, folder + "/s");
  const UniqueFd job = NewSocket(SOCK_SEQPACKET);
  ASSERT_TRUE(Connect(job.get(), folder + "/s"));
  const UniqueFd daemon(accept(listener.get(), nullptr, nullptr));
  std::filesystem::remove_all(folder);

  const OwnedPage owned = CreateStatusPage();
  ASSERT_EQ(Send(job.get(), Message("hello"), owned.fd.get()), Transfer::kDone);
  Message received;
  UniqueFd attachment;
  ASSERT_EQ(Receive(daemon.get(), &received, &attachment), Transfer::kDone);
  const PageView view = MapStatusPage(attachment.get());
  owned.page->step = 42;
  EXPECT_EQ(view->step, 42);
  EXPECT_EQ(PeerCredentials(daemon.get())->pid, getpid());
  EXPECT_EQ(Receive(daemon.get(), &received), Transfer::kWouldBlock);
}

TEST(StatusPage, OneThatCouldShrinkIsNotMapped) {
  const UniqueFd unsealed(memfd_create("page", 0));
  ASSERT_EQ(ftruncate(unsealed.get(), 4096), 0);
  EXPECT_EQ(MapStatusPage(unsealed.get()), nullptr);
  EXPECT_NE(ftruncate(CreateStatusPage().fd.get(), 0), 0);
}

}  // namespace
}  // namespace npud::ipc
