#include "analysis/analyses/cluster_files.h"

#include <absl/strings/str_join.h>
#include <unistd.h>

#include "analysis/model/database.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

using Rows = std::vector<Json>;

constexpr char kTimesFile[] = "/cluster_communication.json";
constexpr char kMatrixFile[] = "/cluster_communication_matrix.json";
constexpr char kDatabaseFile[] = "/cluster_analysis.db";

std::string CompactTuple(const RankSet& ranks) { return "(" + absl::StrJoin(ranks, ",") + ")"; }

// The step, the type, the index, the times, and the three parallel indexes.
Rows StepRows(const std::vector<RankSteps>& ranks, const std::vector<RankSet>& stages,
              std::string (*tuple)(const RankSet&)) {
  Rows rows;
  const auto add = [&](const StepTimes& times, const char* type, const std::string& index,
                       const std::optional<ParallelIndexes>& place) {
    Json& row = rows.emplace_back(
        Json::array({times.step == kNoStep ? "" : std::to_string(times.step), type, index}));
    for (const StepColumn& column : kStepColumns) row.push_back(times.*column.field);
    for (const auto field :
         {&ParallelIndexes::data, &ParallelIndexes::pipeline, &ParallelIndexes::tensor})
      row.push_back(place ? Json((*place).*field) : Json("NA"));
  };
  std::map<std::pair<int32_t, RankSet>, StepTimes> slowest;
  for (const RankSteps& rank : ranks) {
    const auto stage =
        std::ranges::find_if(stages, [&](const RankSet& set) { return set.contains(rank.rank); });
    for (const StepTimes& times : rank.reported_steps.empty() ? rank.steps : rank.reported_steps) {
      add(times, "rank", std::to_string(rank.rank), ParallelIndexesOf(rank));
      if (stages.empty()) continue;
      StepTimes& most =
          slowest.try_emplace({times.step, stage != stages.end() ? *stage : RankSet()}, times)
              .first->second;
      for (const StepColumn& column : kStepColumns)
        most.*column.field = std::max(most.*column.field, times.*column.field);
    }
  }
  for (const auto& [key, times] : slowest) add(times, "stage", tuple(key.second), std::nullopt);
  return rows;
}

std::string StepCsv(const Rows& rows, bool has_places) {
  std::vector<std::string> cells = {"Step", "Type", "Index"};
  for (const StepColumn& column : kStepColumns) cells.emplace_back(column.heading);
  if (has_places) cells.insert(cells.end(), {"DP Index", "PP Index", "TP Index"});
  std::string text = Join(cells, ",") + "\r\n";
  for (const Json& row : rows) {
    for (size_t i = 0; i < cells.size(); ++i) {
      cells[i] = row[i].is_string() ? row[i].get<std::string>() : row[i].dump();
      if (cells[i].find(',') != std::string::npos) cells[i] = '"' + cells[i] + '"';
    }
    text += Join(cells, ",") + "\r\n";
  }
  return text;
}

Json GroupsJson(const std::vector<Group>& groups) {
  Json json = {{"collective", Json::array()},
               {"p2p", Json::array()},
               {"comm_group_parallel_info", Json::array()}};
  for (const Group& group : groups) {
    json[group.type].push_back(group.seen);
    json["comm_group_parallel_info"].push_back({{"type", group.type},
                                                {"rank_set", group.members},
                                                {"group_name", group.hash},
                                                {"group_id", group.id},
                                                {"pg_name", group.name}});
  }
  return json;
}

// Calls `use` with the step, the operation, the group, the rank or link, and its record.
template <typename Use>
void ForEachRecord(const Json& joined, Use use) {
  for (const Json& steps : joined) {
    for (const auto& [step, operations] : steps.items()) {
      for (const auto& [operation, records] : operations.items()) {
        const size_t at = operation.rfind('@');
        for (const auto& record : records.items())
          use(step, operation.substr(0, at), operation.substr(at + 1), record.key(),
              record.value());
      }
    }
  }
}

Json WithNumbers(Json row, const Json& record, std::initializer_list<const char*> keys) {
  for (const char* key : keys) row.push_back(NumberIn(record, key));
  return row;
}

void InsertTimes(const Database& database, const Json& joined) {
  Rows times;
  Rows bandwidths;
  ForEachRecord(joined, [&](auto& step, auto operation, auto group, auto& rank,
                            const Json& record) {
    const Json key = Json::array({step, rank, operation, group});
    times.push_back(WithNumbers(key, Member(record, "Communication Time Info"),
                                {"Start Timestamp(us)", "Elapse Time(ms)", "Transit Time(ms)",
                                 "Wait Time(ms)", "Synchronization Time(ms)", "Idle Time(ms)",
                                 "Synchronization Time Ratio", "Wait Time Ratio"}));
    for (const auto& [transport, part] : Member(record, "Communication Bandwidth Info").items()) {
      if (NumberIn(part, "Transit Size(MB)") == 0) continue;
      Json row = key;
      row.push_back(transport);
      row = WithNumbers(
          row, part,
          {"Transit Size(MB)", "Transit Time(ms)", "Bandwidth(GB/s)", "Large Packet Ratio"});
      const Json sizes = Member(part, "Size Distribution").empty() ? Json{{"0", {0, 0}}}
                                                                   : part["Size Distribution"];
      for (const auto& [size, pair] : sizes.items()) {
        Json& added = bandwidths.emplace_back(row);
        added.insert(added.end(), {size, pair.at(0), pair.at(1)});
      }
    }
  });
  const std::string key = "step TEXT, rank_id INTEGER, hccl_op_name TEXT, group_name TEXT, ";
  database.Insert("ClusterCommunicationTime",
                  key +
                      "start_timestamp REAL, elapsed_time REAL, transit_time REAL, wait_time REAL, "
                      "synchronization_time REAL, idle_time REAL, synchronization_time_ratio REAL, "
                      "wait_time_ratio REAL",
                  times);
  database.Insert(
      "ClusterCommunicationBandwidth",
      key +
          "band_type TEXT, transit_size REAL, transit_time REAL, bandwidth REAL, "
          "large_packet_ratio REAL, package_size REAL, count INTEGER, total_duration REAL",
      bandwidths);
}

void InsertMatrix(const Database& database, const Json& joined) {
  Rows rows;
  ForEachRecord(joined, [&](auto& step, auto operation, auto group, const std::string& link,
                            const Json& record) {
    const size_t dash = link.find('-');
    const Link sum{.megabytes = NumberIn(record, "Transit Size(MB)"),
                   .ms = NumberIn(record, "Transit Time(ms)")};
    rows.push_back({step, operation, group, link.substr(0, dash), link.substr(dash + 1),
                    TextIn(record, "Transport Type"), TextIn(record, "Op Name"), sum.megabytes,
                    sum.ms, sum.bandwidth()});
  });
  database.Insert(
      "ClusterCommunicationMatrix",
      "step TEXT, hccl_op_name TEXT, group_name TEXT, src_rank REAL, dst_rank REAL, "
      "transport_type TEXT, op_name TEXT, transit_size REAL, transit_time REAL, bandwidth REAL",
      rows);
}

void InsertRanks(const Database& database, const std::vector<RankSteps>& ranks,
                 const Communication& joined) {
  std::string columns = R"(step TEXT, type TEXT, "index" TEXT, )";
  for (const StepColumn& column : kStepColumns)
    columns += std::string(column.sql_name) + " NUMERIC, ";
  Rows steps = StepRows(ranks, joined.stages, CompactTuple);
  for (Json& row : steps) {
    if (!ParallelIndexesOf(ranks[0])) std::fill(row.end() - 3, row.end(), 0);
  }
  database.Insert("ClusterStepTraceTime",
                  columns + "dp_index INTEGER, pp_index INTEGER, tp_index INTEGER", steps);
  Rows groups;
  for (const Group& group : joined.groups)
    groups.push_back({group.type, CompactTuple(group.members), group.hash, group.id, group.name});
  database.Insert("CommunicationGroupMapping",
                  "type TEXT, rank_set TEXT, group_name TEXT, group_id TEXT, pg_name TEXT", groups);
  std::set<Json> hosts;
  Rows devices;
  for (const RankSteps& rank : ranks) {
    hosts.insert(Json::array({TextIn(rank.metadata, "hostUid"), rank.host}));
    devices.push_back({rank.rank, NumberIn(rank.metadata, "deviceId"),
                       TextIn(rank.metadata, "hostUid"), rank.path});
  }
  database.Insert("HostInfo", "hostUid TEXT, hostName TEXT", Rows(hosts.begin(), hosts.end()));
  database.Insert("RankDeviceMap",
                  "rankId INTEGER, deviceId INTEGER, hostUid TEXT, profilePath TEXT", devices);
}

}  // namespace

void WriteClusterFiles(const std::vector<RankSteps>& ranks, const Communication& joined,
                       const std::string& folder, ClusterFiles wanted, Report& report) {
  const auto write = [&](const char* name, const Json& json) {
    WriteTextFile(folder + name, json.dump(-1, ' ', false, Json::error_handler_t::replace), report);
  };
  WriteTextFile(
      folder + "/cluster_step_trace_time.csv",
      StepCsv(StepRows(ranks, joined.stages, TupleText), ParallelIndexesOf(ranks[0]).has_value()),
      report);
  write("/communication_group.json", GroupsJson(joined.groups));
  if (wanted.times && !joined.times.empty()) write(kTimesFile, joined.times);
  if (wanted.matrix && !joined.matrix.empty()) write(kMatrixFile, joined.matrix);
  if (std::ranges::any_of(ranks, &RankSteps::has_database)) {
    DraftFile draft(folder + kDatabaseFile);
    {
      const Database database(draft.name(), Database::Mode::kCreate);
      InsertRanks(database, ranks, joined);
      if (wanted.times) InsertTimes(database, joined.times);
      if (wanted.matrix) InsertMatrix(database, joined.matrix);
    }
    draft.Publish(report);
  }
  for (const char* name : {kTimesFile, kMatrixFile, kDatabaseFile}) {
    const std::string path = folder + name;
    if (std::ranges::count(report.files, path) == 0 && access(path.c_str(), F_OK) == 0) {
      report.notes.push_back(path + " is from an earlier run, and was not updated");
    }
  }
}

}  // namespace npud::analysis
