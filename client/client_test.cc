#include <gmock/gmock.h>

#include <random>
#include <set>

#include "client/connect/hosts.h"
#include "client/views/capture_output.h"

namespace npud {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Replies = std::vector<HostReply<v1::Capture>>;

v1::Capture Ranks(const std::vector<v1::State>& states) {
  v1::Capture capture;
  for (const v1::State state : states) {
    capture.add_ranks()->set_state(state);
    capture.mutable_ranks()->rbegin()->set_rank(capture.ranks_size() - 1);
  }
  return capture;
}

TEST(Hosts, ReadsListsRangesAndPorts) {
  EXPECT_THAT(
      ParseHosts(" A, n[08-10, 3]:7 ::1,[::1]:9,a", 1).value(),
      ElementsAre(Endpoint{"a", 1}, Endpoint{"n08", 7}, Endpoint{"n09", 7}, Endpoint{"n10", 7},
                  Endpoint{"n3", 7}, Endpoint{"::1", 1}, Endpoint{"::1", 9}));
  for (const char* bad : {"", ",", "n[", "n[]", "n[3-1]", "n]", "a:0", "a:b", ":1", "a/b",
                          "n[0-99999]", "a[0-999]b[0-999]"}) {
    EXPECT_FALSE(ParseHosts(bad, 1).ok()) << bad;
  }
}

TEST(Hosts, FoldedNamesParseBack) {
  EXPECT_EQ(FoldHosts({"n02", "n01", "n03", "n07", "gpu"}), "gpu,n[01-03,07]");
  std::mt19937 random(5);
  for (int round = 0; round < 300; ++round) {
    std::set<std::string> names;
    for (auto n = 1 + random() % 30; n > 0; --n) {
      names.insert(std::vector<std::string>{"a", "a0", "r1n", "10.0.0."}[random() % 4] +
                   std::to_string(random() % 15));
    }
    const auto endpoints = ParseHosts(FoldHosts({names.begin(), names.end()}), 1);
    std::set<std::string> parsed;
    for (const Endpoint& endpoint : endpoints.value()) parsed.insert(endpoint.host);
    ASSERT_EQ(parsed, names);
  }
}

TEST(Outcome, ExitCodeIsZeroOnlyIfEverythingSucceeded) {
  const absl::Status dead = absl::UnavailableError("dead");
  const absl::Status empty = absl::NotFoundError("no job");
  const v1::Selector everything;
  const auto code = [&](const Replies& replies) {
    return ExitCodeOf(Merge("c", replies, &everything), Goal::kDone);
  };
  EXPECT_EQ(code({{"a", Ranks({v1::DONE, v1::DONE})}}), kSucceeded);
  EXPECT_EQ(code({{"a", Ranks({v1::DONE, v1::FAILED})}}), kPartial);
  EXPECT_EQ(code({{"a", Ranks({v1::PARTIAL})}}), kPartial);
  EXPECT_EQ(code({{"a", Ranks({v1::DONE})}, {"b", dead}}), kPartial);
  EXPECT_EQ(code({{"a", Ranks({v1::DONE})}, {"b", empty}}), kPartial);
  EXPECT_EQ(code({{"a", Ranks({v1::CANCELLED, v1::RUNNING})}}), kFailed);
  EXPECT_EQ(code({{"a", empty}, {"b", dead}}), kFailed);
  EXPECT_EQ(code({{"a", dead}, {"b", dead}}), kUnreachable);
}

TEST(Outcome, NamesThePromisedRanksAndCountsADaemonOnce) {
  v1::Capture part = Ranks({v1::DONE, v1::DONE});
  part.set_daemon("one");
  part.mutable_ranks(0)->set_world_size(4);
  const v1::Selector everything;
  const Outcome outcome = Merge("c", {{"name", part}, {"address", part}}, &everything);
  EXPECT_EQ(outcome.capture.ranks_size(), 2);
  EXPECT_THAT(outcome.gaps.ranks.at(""), ElementsAre(2, 3));
}

TEST(Outcome, ARankListMayLeaveHostsOutButNotRanks) {
  const Replies replies = {{"a", Ranks({v1::DONE})}, {"b", absl::NotFoundError("no such rank")}};
  v1::Selector selector;
  selector.add_rank_list(0);
  EXPECT_EQ(ExitCodeOf(Merge("c", replies, &selector), Goal::kDone), kSucceeded);
  selector.add_rank_list(9);
  const Outcome outcome = Merge("c", replies, &selector);
  EXPECT_EQ(ExitCodeOf(outcome, Goal::kDone), kPartial);
  EXPECT_THAT(outcome.capture.warnings(), ElementsAre(HasSubstr("--rank-list: 9")));
}

// Each host has one rank, and its share of the roster.
Replies Cluster(int size) {
  Replies replies;
  v1::Roster roster;
  for (int place = 0; place < size; ++place) {
    v1::Capture part = Ranks({v1::DONE});
    part.set_requester("me");
    part.mutable_ranks(0)->set_job("job");
    part.mutable_ranks(0)->set_rank(place);
    part.mutable_ranks(0)->set_pid(100 + place);
    replies.push_back({"n" + std::to_string(place), part});
    AddToRoster(place, replies.back().host, part, roster);
  }
  for (int place = 0; place < size; ++place) {
    *replies[place].reply->mutable_roster() = ShareOf(roster, place);
  }
  return replies;
}

TEST(Outcome, WhicheverHostsAreLostTheirRanksAreCounted) {
  std::mt19937 random(6);
  for (int round = 0; round < 60; ++round) {
    const int size = static_cast<int>(2 + random() % 70);
    const auto percent_lost = random() % 101;
    Replies replies = Cluster(size);
    std::vector<int64_t> lost;
    for (int place = 1; place < size; ++place) {
      if (random() % 100 < percent_lost) {
        replies[place].reply = absl::NotFoundError("no such capture");
        lost.push_back(place);
      } else if (size <= 33 && random() % 4 == 0) {
        replies[place].reply->clear_roster();  // An older daemon, under another name.
        replies[place].host += ".example";
      }
    }
    Outcome outcome = Merge("c", replies, nullptr);
    ASSERT_EQ(ExitCodeOf(outcome, Goal::kDone), lost.empty() ? kSucceeded : kPartial);
    ASSERT_EQ(outcome.gaps.rank_count, std::ssize(lost));
    const std::vector<int64_t>& named = outcome.gaps.ranks["job"];
    ASSERT_TRUE(lost.size() <= 32 ? named == lost : std::ranges::includes(lost, named));
  }
}

TEST(RosterFilter, KeepsEachEntryOnceAndStillNamesEveryLostHost) {
  Replies replies = Cluster(100);
  for (const int place : {7, 50, 51}) replies[place].reply = absl::NotFoundError("no such capture");
  RosterFilter filter;
  int entries = 0;
  for (size_t index = 0; index < replies.size(); ++index) {
    if (!replies[index].reply.ok()) continue;
    // A later reply of the same host takes the place of its earlier one.
    v1::Capture earlier = *replies[index].reply;
    filter.DropRepeats(index, earlier);
    filter.DropRepeats(index, *replies[index].reply);
    entries += replies[index].reply->roster().hosts_size();
  }
  EXPECT_EQ(entries, 100);
  EXPECT_THAT(Merge("c", replies, nullptr).gaps.ranks.at("job"), ElementsAre(7, 50, 51));
}

TEST(Outcome, AnotherRequestWithTheSameIdDoesNotStandInForAHost) {
  Replies replies = Cluster(2);
  replies[1].reply->clear_roster();
  replies[1].reply->set_requester("someone else");
  Outcome outcome = Merge("c", replies, nullptr);
  EXPECT_EQ(outcome.capture.ranks_size(), 1);
  EXPECT_THAT(outcome.gaps.ranks.at("job"), ElementsAre(1));
  replies[0].reply->clear_roster();
  EXPECT_EQ(ExitCodeOf(Merge("c", replies, nullptr), Goal::kDone), kPartial);
}

}  // namespace
}  // namespace npud
