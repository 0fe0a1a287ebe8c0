#include <gmock/gmock.h>
#include <unistd.h>

#include <cmath>
#include <random>

#include "common/api/rules.h"
#include "daemon/rules/rule_store.h"
#include "tests/helpers/temp_folder.h"

namespace npud {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

struct SettableClock : Host {
  std::string Name() const override { return "node"; }
  Time Now() const override { return {}; }
  int64_t NowUnixMs() const override { return unix_ms; }
  std::optional<ProcessEntry> FindProcess(int64_t) const override { return std::nullopt; }

  int64_t unix_ms = 1'000'000'000;
};

v1::Rule SlowdownRule(const std::string& id) {
  v1::Rule rule;
  rule.set_id(id);
  rule.set_when_slower(1.5);
  rule.mutable_request()->mutable_options()->set_iterations(2);
  return rule;
}

class RuleStoreTest : public testing::Test {
 protected:
  std::vector<std::string> Listed(const Caller& caller) {
    std::vector<std::string> ids;
    const v1::RuleList list = rules_.List(caller);
    for (const v1::Rule& rule : list.rules()) ids.push_back(rule.id());
    return ids;
  }
  absl::Status Add(const Caller& caller, const std::string& id) {
    return rules_.Add(caller, SlowdownRule(id)).status();
  }
  // The capture's number, or 0 if the rule may not fire.
  int64_t Fire(const std::string& id, int64_t number = 0) {
    return rules_.Count({id, ann_.uid}, number).value_or(0);
  }

  SettableClock clock_;
  RuleStore rules_{clock_, nullptr};
  const Caller ann_{"ann", geteuid() + 1};
  const Caller bob_{"bob", geteuid() + 2};
  const Caller admin_{"admin", 0, true};
};

TEST(NormalizeRule, ARefusalNamesTheFlag) {
  const std::pair<const char*, void (*)(v1::Rule&)> cases[] = {
      {"one of --when-slower and --every", [](v1::Rule& rule) { rule.set_every_s(60); }},
      {"--when-slower takes", [](v1::Rule& rule) { rule.set_when_slower(1); }},
      {"--when-slower takes", [](v1::Rule& rule) { rule.set_when_slower(NAN); }},
      {"--cooldown", [](v1::Rule& rule) { rule.set_cooldown_s(0); }},
      {"--max-captures", [](v1::Rule& rule) { rule.set_max_captures(0); }},
      {"--id", [](v1::Rule& rule) { rule.set_id(std::string(59, 'a')); }},
      {"--start-step",
       [](v1::Rule& rule) { rule.mutable_request()->mutable_options()->set_start_step(5); }}};
  for (const auto& [expected, spoil] : cases) {
    v1::Rule rule = SlowdownRule("r");
    spoil(rule);
    EXPECT_THAT(Normalize(rule).ToString(), HasSubstr(expected));
  }
}

TEST_F(RuleStoreTest, ARetryAddsNothingAndAnIdIsNotReused) {
  ASSERT_TRUE(Add(ann_, "r").ok());
  EXPECT_TRUE(Add(ann_, "r").ok());
  ASSERT_TRUE(rules_.Cancel(ann_, "r").ok());
  EXPECT_TRUE(absl::IsAlreadyExists(Add(ann_, "r")));
  EXPECT_THAT(Listed(admin_), ElementsAre("r"));
}

TEST_F(RuleStoreTest, AUserReachesOnlyItsOwnRulesOnThisHost) {
  ASSERT_TRUE(Add(ann_, "anns").ok());
  ASSERT_TRUE(Add(bob_, "bobs").ok());
  EXPECT_THAT(Listed(ann_), ElementsAre("anns"));
  EXPECT_TRUE(absl::IsNotFound(rules_.Cancel(ann_, "bobs").status()));
  EXPECT_TRUE(AuthorOf(rules_.Active().at(0)) == ann_);
  v1::Rule wide = SlowdownRule("wide");
  wide.add_hosts()->set_address("node");
  EXPECT_TRUE(absl::IsPermissionDenied(rules_.Add(ann_, wide).status()));
}

TEST_F(RuleStoreTest, EachUserHasIdsOfItsOwn) {
  ASSERT_TRUE(Add(ann_, "r").ok());
  ASSERT_TRUE(Add(bob_, "r").ok());
  EXPECT_EQ(Fire("r"), 1);
  EXPECT_EQ(rules_.TallyOf({"r", bob_.uid}).captures(), 0);
  EXPECT_THAT(rules_.Cancel(admin_, "r").status().ToString(), HasSubstr("one of r@ann, r@bob"));
  EXPECT_TRUE(absl::IsNotFound(rules_.Cancel(ann_, "r@bob").status()));
  ASSERT_TRUE(Add(admin_, "r").ok());
  EXPECT_EQ(rules_.Cancel(admin_, "r").value().requester(), "admin");
  EXPECT_EQ(rules_.Cancel(admin_, "r@bob").value().requester(), "bob");
  ASSERT_EQ(rules_.Active().size(), 1);
  EXPECT_TRUE(AuthorOf(rules_.Active()[0]) == ann_);
}

TEST_F(RuleStoreTest, AnotherDaemonReachesOnlyARuleForSeveralHosts) {
  const Caller peer{"CN=node", geteuid(), true};
  ASSERT_TRUE(Add(ann_, "r").ok());
  EXPECT_TRUE(absl::IsNotFound(rules_.FindShared(peer, "r").status()));
  v1::Rule wide = SlowdownRule("r");
  wide.add_hosts()->set_address("node");
  ASSERT_TRUE(rules_.Add({"CN=oncall", geteuid(), true}, wide).ok());
  EXPECT_EQ(rules_.FindShared(peer, "r").value().rule().requester(), "CN=oncall");
}

TEST_F(RuleStoreTest, LimitsActiveRulesForEachUserAndForgetsTheOldestEndedOnes) {
  for (int count = 0; count < RuleStore::kMaxActiveRulesPerUser; ++count)
    ASSERT_TRUE(Add(ann_, "a" + std::to_string(count)).ok());
  EXPECT_TRUE(absl::IsResourceExhausted(Add(ann_, "more")));
  ASSERT_TRUE(Add(admin_, "early").ok());
  ASSERT_TRUE(rules_.Cancel(admin_, "early").ok());
  for (size_t count = 0; count <= RuleStore::kMaxEndedRules; ++count) {
    ASSERT_TRUE(Add(bob_, "b" + std::to_string(count)).ok());
    ASSERT_TRUE(rules_.Cancel(bob_, "b" + std::to_string(count)).ok());
  }
  EXPECT_EQ(Listed(bob_).at(0), "b2");
  EXPECT_THAT(Listed(admin_), testing::Contains("early"));
  EXPECT_EQ(rules_.Active().size(), RuleStore::kMaxActiveRulesPerUser);
}

TEST_F(RuleStoreTest, ARoutineRuleWaitsForItsPeriodButNotForAClockThatWasSetBack) {
  v1::Rule rule = SlowdownRule("r");
  rule.clear_when_slower();
  rule.set_every_s(60);
  ASSERT_EQ(rules_.Add(ann_, rule).value().cooldown_s(), 60);
  clock_.unix_ms += 59'999;
  EXPECT_EQ(Fire("r"), 0);
  clock_.unix_ms += 1;
  EXPECT_EQ(Fire("r"), 1);
  clock_.unix_ms -= 3'600'000;
  EXPECT_EQ(Fire("r"), 2);
}

TEST_F(RuleStoreTest, AtAnyTimesItFiresOncePerCooldownAndNoMoreThanItsLimit) {
  ASSERT_TRUE(Add(ann_, "r").ok());
  std::mt19937 random(11);
  int64_t captures = 0;
  int64_t fired_ms = 0;
  for (int round = 0; round < 200; ++round) {
    clock_.unix_ms += static_cast<int64_t>(random() % 200'000);
    const bool is_due = captures < 10 && clock_.unix_ms - fired_ms >= 600'000;
    ASSERT_EQ(Fire("r"), is_due ? ++captures : 0);
    if (is_due) fired_ms = clock_.unix_ms;
  }
  EXPECT_EQ(captures, 10);
  EXPECT_EQ(rules_.Active().size(), 0);
}

TEST_F(RuleStoreTest, AnotherHostsTallyCountsAndItsFiringMayStillArrive) {
  ASSERT_TRUE(Add(ann_, "r").ok());
  daemon::Tally tally;
  tally.set_captures(3);
  rules_.Adopt({"r", ann_.uid}, tally);
  tally.set_captures(1);
  rules_.Adopt({"r", ann_.uid}, tally);
  EXPECT_EQ(Fire("r"), 0);
  EXPECT_EQ(Fire("r", 2), 0);
  EXPECT_EQ(Fire("r", 3), 3);
  clock_.unix_ms += 600'000;
  EXPECT_EQ(Fire("r", 3), 0);
  EXPECT_EQ(Fire("r"), 4);
}

TEST_F(RuleStoreTest, ARestartKeepsTheAuthorTheCountAndTheCooldown) {
  const TempFolder folder;
  for (const bool is_first_run : {true, false}) {
    const auto file = StateFile::Open(folder / "state").value();
    RuleStore rules(clock_, file.get());
    ASSERT_EQ(rules.Load(), absl::OkStatus());
    if (is_first_run) {
      ASSERT_TRUE(rules.Add(ann_, SlowdownRule("r")).value().progress().durable());
    }
    EXPECT_EQ(rules.Count({"r", ann_.uid}, 0).ok(), is_first_run);
    EXPECT_EQ(rules.TallyOf({"r", ann_.uid}).captures(), 1);
    EXPECT_TRUE(AuthorOf(rules.Active().at(0)) == ann_);
  }
}

}  // namespace
}  // namespace npud
