#include <gmock/gmock.h>

#include <random>

#include "ipc/codec.h"

namespace npud::ipc {
namespace {

using testing::ElementsAre;
using testing::Pair;

struct Filler {
  std::string Text() const { return "t" + std::to_string(random() % 100); }
  void operator()(const char*, std::string& text) const { text = random() % 2 == 0 ? Text() : ""; }
  void operator()(const char*, bool& is_set) const { is_set = random() % 2 == 0; }
  void operator()(const char*, int64_t& number) const { number = static_cast<int64_t>(random()); }
  void operator()(const char*, State& state) const {
    state = kStates[random() % std::size(kStates)].first;
  }
  void operator()(const char*, Strings& texts) const { texts.assign(random() % 3, Text()); }
  void operator()(const char*, Options& list) const { list.assign(random() % 3, {Text(), Text()}); }
  void operator()(const char*, std::vector<Thread>& threads) const {
    threads.assign(random() % 3, {Text(), Strings(random() % 3, Text())});
  }
  template <typename T>
  void operator()(const char* key, std::optional<T>& value) const {
    if (random() % 2 == 0) (*this)(key, value.emplace());
  }

  std::mt19937_64& random;
};

template <typename Typed>
void ExpectRoundTrips() {
  std::mt19937_64 random(15);
  for (int round = 0; round < 200; ++round) {
    Typed typed;
    typed.Fields(Filler{random});
    const Message sent = ToMessage(typed);
    const auto received = As<Typed>(Message::Decode(sent.Encode()).value());
    ASSERT_EQ(ToMessage(received.value()), sent) << Typed::kType;
  }
}

TEST(Protocol, EveryFieldSurvivesTheWire) {
  ExpectRoundTrips<Hello>();
  ExpectRoundTrips<Welcome>();
  ExpectRoundTrips<Arm>();
  ExpectRoundTrips<Release>();
  ExpectRoundTrips<Report>();
  ExpectRoundTrips<Stacks>();
  ExpectRoundTrips<Cancel>();
  ExpectRoundTrips<File>();
  ExpectRoundTrips<End>();
}

TEST(Protocol, AnArmKeepsTheReleasedKeys) {
  const Arm arm{.capture = "c", .pid = 7, .hold = true, .options = {{"iterations", "2"}}};
  EXPECT_THAT(ToMessage(arm).fields(),
              ElementsAre(Pair("capture", "c"), Pair("pid", "7"), Pair("hold", "1"),
                          Pair("option.iterations", "2")));
}

TEST(Protocol, WhatANewerPeerAddsIsSkipped) {
  const Message report = Message("report").Set("state", "paused").Set("new", 1).Set("round", 3);
  EXPECT_EQ(As<Report>(report)->state, std::nullopt);
  EXPECT_EQ(As<Report>(report)->round, 3);
  EXPECT_FALSE(As<Facts>(report));
}

TEST(Protocol, APeerThatNamesNoCapabilityHasTheReleasedOnes) {
  EXPECT_TRUE(Offers({}, Capability::kStacks));
  EXPECT_TRUE(Offers({"recorder", "steps"}, Capability::kSteps));
  EXPECT_FALSE(Offers({"recorder", "steps"}, Capability::kStacks));
}

}  // namespace
}  // namespace npud::ipc
