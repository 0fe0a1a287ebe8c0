#include "analysis/analyses/communication.h"

#include <absl/strings/str_join.h>

#include "common/base/text.h"

namespace npud::analysis {
namespace {

constexpr char kSize[] = "Transit Size(MB)";
constexpr char kTime[] = "Transit Time(ms)";
constexpr char kBandwidth[] = "Bandwidth(GB/s)";
constexpr char kTotalPrefix[] = "Total Op Info@";

double Ratio(double dividend, double divisor) {
  return std::abs(divisor) < 1e-15 ? 0 : std::round(dividend / divisor * 1e4) / 1e4;
}
void AddTo(Json& sum, const Json& part, const std::string& key) {
  sum[key] = NumberIn(sum, key) + NumberIn(part, key);
}
std::string HashIn(const std::string& operation) {
  return operation.substr(operation.rfind('@') + 1);
}

std::string GroupHash(const std::string& id) {
  uint32_t high = 0;
  uint32_t low = 0;
  for (const unsigned char byte : id) {
    high = high * 29 + byte;
    low = low * 131 + byte;
  }
  return std::to_string(uint64_t{high} << 32 | low);
}

std::vector<Group> FindGroups(const std::vector<RankSteps>& ranks) {
  std::map<std::pair<std::string, std::string>, RankSet> seen;
  std::map<std::string, std::pair<std::string, const Json*>> described;
  for (const RankSteps& rank : ranks) {
    for (const Json* file : {&rank.communication, &rank.matrix}) {
      ForEachOperation(*file, [&](auto&, auto& type, auto& operation, auto&) {
        seen[{type, HashIn(operation)}].insert(rank.rank);
      });
    }
    for (const auto& entry : Member(rank.metadata, "parallel_group_info").items()) {
      described.try_emplace(GroupHash(entry.key()), entry.key(), &entry.value());
    }
  }
  std::vector<Group> groups;
  for (const auto& [key, members] : seen) {
    Group& group = groups.emplace_back(Group{key.first, key.second, members, members});
    const auto known = described.find(group.hash);
    if (known == described.end()) continue;
    group.id = known->second.first;
    group.name = TextIn(*known->second.second, "group_name");
    if (const Json& all = Member(*known->second.second, "global_ranks");
        all.is_array() && !all.empty())
      group.members = all.get<RankSet>();
  }
  return groups;
}

void MergeInto(std::vector<RankSet>& sets, RankSet added) {
  std::erase_if(sets, [&](const RankSet& set) {
    const bool meets = SharedCount(set, added) > 0;
    if (meets) added.insert(set.begin(), set.end());
    return meets;
  });
  sets.push_back(std::move(added));
}

// A collective that holds two ranks of one pipeline spans its stages. The others lie within one.
std::vector<RankSet> FindStages(const std::vector<Group>& groups) {
  std::vector<RankSet> pipelines;
  for (const Group& group : groups) {
    if (group.type == "p2p" && StartsWithAny(group.name, {"pp"}))
      MergeInto(pipelines, group.members);
  }
  std::vector<RankSet> stages;
  for (const Group& group : groups) {
    const auto is_spanned = [&](const RankSet& pipeline) {
      return SharedCount(pipeline, group.members) > 1;
    };
    if (group.type == "collective" && !pipelines.empty() &&
        std::ranges::none_of(pipelines, is_spanned)) {
      MergeInto(stages, group.members);
    }
  }
  std::ranges::sort(stages);
  return stages;
}

void AddToTotal(Json& total, const Json& record) {
  Json& times = total["Communication Time Info"];
  for (const std::string name : {"Elapse", "Transit", "Wait", "Synchronization", "Idle"}) {
    const Json& part = Member(record, "Communication Time Info");
    if (part.contains(name + " Time(ms)")) AddTo(times, part, name + " Time(ms)");
  }
  for (const std::string name : {"Wait", "Synchronization"}) {
    const double part = NumberIn(times, name + " Time(ms)");
    times[name + " Time Ratio"] = Ratio(part, part + NumberIn(times, kTime));
  }
  Json& transports = *total.emplace("Communication Bandwidth Info", Json::object()).first;
  for (const auto& [transport, part] : Member(record, "Communication Bandwidth Info").items()) {
    Json& sum = transports[transport];
    AddTo(sum, part, kSize);
    AddTo(sum, part, kTime);
    sum[kBandwidth] = Ratio(sum[kSize], sum[kTime]);
    Json& sizes = *sum.emplace("Size Distribution", Json::object()).first;
    for (const auto& [size, pair] : Member(part, "Size Distribution").items()) {
      Json& known = *sizes.emplace(size, Json{0, 0}).first;
      known = {known[0].get<int64_t>() + pair.at(0).get<int64_t>(),
               known[1].get<double>() + pair.at(1).get<double>()};
    }
  }
}

void AddToLink(Json& sum, const Json& part) {
  sum["Transport Type"] = TextIn(part, "Transport Type");
  sum["Op Name"] = TextIn(part, "Op Name");
  AddTo(sum, part, kSize);
  AddTo(sum, part, kTime);
  sum[kBandwidth] = Ratio(sum[kSize], sum[kTime]);
}

std::optional<std::pair<int64_t, int64_t>> LinkEnds(const std::string& key) {
  const size_t dash = key.find('-');
  const auto from = ParseInteger(key.substr(0, dash));
  const auto to = ParseInteger(key.substr(dash + 1));
  return dash != std::string::npos && from.ok() && to.ok() ? std::optional(std::pair(*from, *to))
                                                           : std::nullopt;
}

// For each group, the rank at each of its indexes: by the metadata, else by ranks' links to
// themselves.
std::map<std::string, std::map<int64_t, int64_t>> RanksAtIndexes(
    const std::vector<RankSteps>& ranks, const std::vector<Group>& groups) {
  std::map<std::string, std::map<int64_t, int64_t>> found;
  for (const RankSteps& rank : ranks) {
    ForEachOperation(rank.matrix, [&](auto&, auto&, auto& operation, const Json& links) {
      for (const auto& link : links.items()) {
        if (const auto ends = LinkEnds(link.key()); ends && ends->first == ends->second)
          found[HashIn(operation)].emplace(ends->first, rank.rank);
      }
    });
  }
  for (const Group& group : groups) {
    int64_t index = 0;
    for (const int64_t member : group.members) {
      if (!group.id.empty()) found[group.hash].emplace(index++, member);
    }
  }
  return found;
}

// A link's like is one of the same group and transport, since they carry messages of the same
// sizes.
std::vector<Link> RateLinks(
    const std::map<std::tuple<std::string, int64_t, int64_t>, Link>& totals) {
  std::map<std::pair<std::string, std::string>, std::vector<double>> negated;
  for (const auto& [key, link] : totals)
    negated[{std::get<0>(key), link.transport}].push_back(-link.bandwidth());
  for (auto& [kind, values] : negated) values = {Median(values)};
  std::vector<Link> links;
  for (const auto& [key, link] : totals)
    links.emplace_back(link).usual_bandwidth = -negated[{std::get<0>(key), link.transport}][0];
  return links;
}

}  // namespace

void ForEachOperation(const Json& file,
                      const std::function<void(const std::string&, const std::string&,
                                               const std::string&, const Json&)>& use) {
  for (const auto& [step, types] : file.items()) {
    for (const std::string type : {"collective", "p2p"}) {
      for (const auto& [operation, record] : Member(types, type).items()) {
        if (!operation.starts_with("Total")) use(step, type, operation, record);
      }
    }
  }
}

Communication JoinCommunication(const std::vector<RankSteps>& ranks) {
  Communication joined{.groups = FindGroups(ranks)};
  joined.stages = FindStages(joined.groups);
  std::map<std::pair<std::string, std::string>, std::string> key_of_group;
  for (const Group& group : joined.groups)
    key_of_group[{group.type, group.hash}] = TupleText(group.seen);
  auto ranks_at = RanksAtIndexes(ranks, joined.groups);
  std::map<std::tuple<std::string, int64_t, int64_t>, Link> totals;
  for (const RankSteps& rank : ranks) {
    ForEachOperation(rank.communication, [&](auto& step, auto& type, auto& operation,
                                             const Json& record) {
      Json& operations = joined.times[key_of_group[{type, HashIn(operation)}]][step];
      operations[operation][std::to_string(rank.rank)] = record;
      AddToTotal(operations[kTotalPrefix + HashIn(operation)][std::to_string(rank.rank)], record);
    });
    ForEachOperation(
        rank.matrix, [&](auto& step, auto& type, const std::string& operation, const Json& links) {
          const std::string hash = HashIn(operation);
          const auto& rank_at = ranks_at[hash];
          Json& operations = joined.matrix[key_of_group[{type, hash}]][step];
          operations.emplace(operation, Json::object());
          for (const auto& [key, part] : links.items()) {
            const auto ends = LinkEnds(key);
            if (!ends || !rank_at.contains(ends->first) || !rank_at.contains(ends->second))
              continue;
            const int64_t from = rank_at.at(ends->first);
            const int64_t to = rank_at.at(ends->second);
            const std::string name = std::to_string(from) + "-" + std::to_string(to);
            AddToLink(operations[operation][name], part);
            if (ContainsAny(operation, {"top", "middle", "bottom"}))
              continue;  // Single operations, already in a total.
            AddToLink(operations[kTotalPrefix + hash][name], part);
            if (from == to || NumberIn(part, kTime) <= 0) continue;
            Link& link =
                totals.try_emplace({hash, from, to}, Link{from, to, TextIn(part, "Transport Type")})
                    .first->second;
            link.megabytes += NumberIn(part, kSize);
            link.ms += NumberIn(part, kTime);
          }
        });
  }
  joined.links = RateLinks(totals);
  return joined;
}

size_t SharedCount(const RankSet& a, const RankSet& b) {
  return a.size() > b.size()
             ? SharedCount(b, a)
             : std::ranges::count_if(a, [&](int64_t rank) { return b.contains(rank); });
}

Link TrafficOf(const Json& record, const std::string& transport) {
  const Json& part = Member(Member(record, "Communication Bandwidth Info"), transport);
  return {.megabytes = NumberIn(part, kSize), .ms = NumberIn(part, kTime)};
}

std::string TupleText(const RankSet& ranks) {
  return "(" + absl::StrJoin(ranks, ", ") + (ranks.size() == 1 ? ",)" : ")");
}

std::optional<ParallelIndexes> ParallelIndexesOf(const RankFacts& rank) {
  const Json& sizes = Member(rank.metadata, "distributed_args");
  const auto size = [&](const char* key) {
    return static_cast<int64_t>(std::clamp(NumberIn(sizes, key), 0.0, 1e7));
  };
  const int64_t tensor = size("tensor_model_parallel_size");
  const int64_t stage =
      size("world_size") / std::max<int64_t>(size("pipeline_model_parallel_size"), 1);
  if (tensor == 0 || stage == 0 || rank.rank >= size("world_size")) return std::nullopt;
  return ParallelIndexes{rank.rank % stage / tensor, rank.rank / stage, rank.rank % tensor};
}

}  // namespace npud::analysis
