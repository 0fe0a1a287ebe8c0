#include "analysis/model/database.h"
#include "analysis/readers/input.h"
#include "analysis/readers/readers.h"

namespace npud::analysis {
namespace {

using DbRow = Database::Row;

// PYTORCH_API.type.
constexpr int kOperatorCall = 50001;
constexpr int kPythonCall = 50003;

class ProfilerDatabaseReader {
 public:
  ProfilerDatabaseReader(const Database& database, Profile& profile)
      : database_(database), profile_(profile) {
    database_.Query("SELECT id, value FROM STRING_IDS", [&](const DbRow& row) {
      strings_[row.Integer(0)] = profile_.names.Intern(row.Text(1));
    });
  }

  void ReadHost(bool wants_all) {
    Each({"PYTORCH_API", "CONNECTION_IDS"},
         "SELECT c.connectionId, p.startNs FROM PYTORCH_API p JOIN CONNECTION_IDS c ON c.id = "
         "p.connectionId WHERE p.type = " +
             std::to_string(kOperatorCall),
         [&](const DbRow& row) { launches_[row.Integer(0)] = row.Integer(1); });
    Each({"PYTORCH_API"},
         "SELECT startNs, endNs, name, globalTid, type, inputShapes FROM PYTORCH_API",
         [&](const DbRow& row) {
           Span span = SpanOf(row);
           if (row.Integer(4) == kPythonCall && wants_all &&
               profile_.NameOf(span).starts_with("nn.Module")) {
             span.kind = Kind::kModule;
           } else if (row.Integer(4) != kOperatorCall) {
             return;
           }
           if (wants_all) span.detail = profile_.Intern({.shape = NameAt(row, 5)});
           if (!profile_.backward_track && profile_.NameOf(span).starts_with("autograd::engine"))
             profile_.backward_track = span.track;
           AddHostSpan(span, profile_);
         });
    if (profile_.steps.empty()) {
      Each({"STEP_TIME"}, "SELECT startNs, endNs, 0, 0, id FROM STEP_TIME", [&](const DbRow& row) {
        profile_.steps.push_back(
            {static_cast<int32_t>(row.Integer(4)), SpanOf(row).start, SpanOf(row).end});
      });
    }
    if (!wants_all) return;
    Each({"CANN_API"}, "SELECT startNs, endNs, name, globalTid FROM CANN_API",
         [&](const DbRow& row) { profile_.on_host.push_back(SpanOf(row, Kind::kRuntime)); });
    Each({"GC_RECORD"}, "SELECT startNs, endNs, NULL, globalTid FROM GC_RECORD",
         [&](const DbRow& row) {
           profile_.on_host.push_back(SpanOf(row, Kind::kGarbageCollection));
         });
  }

  void ReadDevice(bool wants_all) {
    std::unordered_map<int64_t, bool> uses_cube;
    Each({"TASK_PMU_INFO"},
         "SELECT globalTaskId, value FROM TASK_PMU_INFO WHERE name IN (SELECT id FROM STRING_IDS "
         "WHERE value = 'aic_total_time')",
         [&](const DbRow& row) { uses_cube[row.Integer(0)] = row.Number(1) > 0; });
    std::unordered_map<int64_t, KernelCounters> counters;
    for (const auto& [name, member] : kCounterColumns) {
      if (!wants_all) break;
      Each(
          {"TASK_PMU_INFO"},
          std::string("SELECT globalTaskId, value FROM TASK_PMU_INFO WHERE name IN (SELECT id FROM "
                      "STRING_IDS WHERE value = '") +
              name + "')",
          [&, field = member](const DbRow& row) {
            counters[row.Integer(0)].*field = row.Number(1);
          });
    }
    std::string blocks = "0";
    for (const char* name : {"blockDim", "blockNum"})  // By CANN's version.
      blocks = database_.Has("COMPUTE_TASK_INFO", name) ? name : blocks;
    Each({"TASK", "COMPUTE_TASK_INFO"},
         "SELECT startNs, endNs, c.name, streamId, connectionId, inputShapes, opType, c.taskType, "
         "globalTaskId, " +
             blocks + " FROM TASK JOIN COMPUTE_TASK_INFO c USING (globalTaskId)",
         [&](const DbRow& row) {
           const auto cube = uses_cube.find(row.Integer(8));
           AddAscendKernel(Launched(row), {NameAt(row, 5), NameAt(row, 6), NameAt(row, 7)},
                           cube != uses_cube.end() ? std::optional(cube->second) : std::nullopt,
                           profile_, [&] {
                             KernelCounters read = counters[row.Integer(8)];
                             read.blocks = row.Integer(9);
                             return read;
                           });
         });
    Each({"COMMUNICATION_OP"},
         "SELECT startNs, endNs, opName, 0, connectionId FROM COMMUNICATION_OP",
         [&](const DbRow& row) { profile_.on_device.push_back(Launched(row, Kind::kCollective)); });
    if (!wants_all) return;
    Each({"TASK"},
         "SELECT startNs, endNs, taskType, streamId, connectionId FROM TASK WHERE taskType IN "
         "(SELECT id FROM STRING_IDS WHERE value = 'MEMCPY_ASYNC')",
         [&](const DbRow& row) { profile_.on_device.push_back(Launched(row, Kind::kCopy)); });
    Each({"TASK", "COMMUNICATION_TASK_INFO", "ENUM_HCCL_TRANSPORT_TYPE", "ENUM_HCCL_LINK_TYPE"},
         "SELECT startNs, endNs, c.taskType, planeId, t.name, l.name, groupName, size FROM TASK "
         "JOIN COMMUNICATION_TASK_INFO c USING (globalTaskId) LEFT JOIN ENUM_HCCL_TRANSPORT_TYPE t "
         "ON t.id = transportType "
         "LEFT JOIN ENUM_HCCL_LINK_TYPE l ON l.id = linkType",
         [&](const DbRow& row) {
           Span span = SpanOf(row, Kind::kLinkTask);
           span.detail = profile_.Intern({0, profile_.names.Intern(row.Text(4)),
                                          profile_.names.Intern(row.Text(5)), NameAt(row, 6),
                                          row.Integer(7)});
           profile_.on_device.push_back(span);
         });
    Each({"AICORE_FREQ"}, "SELECT timestampNs, freq FROM AICORE_FREQ",
         [&](const DbRow& row) { profile_.core_mhz.emplace_back(row.Integer(0), row.Number(1)); });
  }

  void ReadMemory(bool wants_all) {
    Each({"MEMORY_RECORD"}, "SELECT MAX(totalAllocated), MAX(totalReserved) FROM MEMORY_RECORD",
         [&](const DbRow& row) {
           if (!row.IsNull(0)) profile_.peak_allocated_bytes = row.Integer(0);
           if (!row.IsNull(1)) profile_.peak_reserved_bytes = row.Integer(1);
         });
    if (!wants_all) return;
    Each({"OP_MEMORY"},
         "SELECT allocationTime, size FROM OP_MEMORY WHERE allocationTime IS NOT NULL",
         [&](const DbRow& row) {
           profile_.allocations.push_back({row.Integer(0), row.Integer(1)});
         });
  }

 private:
  void Each(std::initializer_list<const char*> tables, const std::string& sql,
            const Database::OnRow& visit) {
    database_.QueryIfPresent(tables, sql, visit);
  }

  Name NameAt(const DbRow& row, int column) {
    return row.IsNull(column) ? 0 : strings_[row.Integer(column)];
  }

  // From the first four columns: start, end, name and track.
  Span SpanOf(const DbRow& row, Kind kind = Kind::kOperator) {
    const auto time = [&](int column) {
      return std::clamp<Ns>(row.Integer(column), 0, Ns{1} << 62);
    };
    const auto [track, is_new] =
        tracks_.try_emplace(row.Integer(3), static_cast<uint16_t>(tracks_.size()));
    if (is_new) profile_.track_ids.push_back(track->first);
    return {.start = time(0),
            .end = EndOf(time(0), time(1) - time(0)),
            .name = NameAt(row, 2),
            .track = track->second,
            .kind = kind};
  }

  // The fifth column is its connection.
  Span Launched(const DbRow& row, Kind kind = Kind::kKernel) {
    Span span = SpanOf(row, kind);
    span.launched = launches_[row.Integer(4)];
    return span;
  }

  const Database& database_;
  Profile& profile_;
  std::unordered_map<int64_t, Name> strings_;
  std::unordered_map<int64_t, Ns> launches_;
  std::unordered_map<int64_t, uint16_t> tracks_;
};

// The first four columns are the step, the type, the operation and the group.
Json& RecordOf(Json& file, const DbRow& row) {
  return file[row.Text(0)][row.Text(1)][row.Text(2) + "@" + row.Text(3)];
}

void ReadCommunication(const Database& database, Profile& profile) {
  const std::string keys = "SELECT step, type, hccl_op_name, group_name, ";
  database.QueryIfPresent(
      {"CommAnalyzerTime"},
      keys +
          "start_timestamp, elapse_time, transit_time, wait_time, synchronization_time, "
          "idle_time FROM CommAnalyzerTime",
      [&](const DbRow& row) {
        Json& times = RecordOf(profile.communication, row)["Communication Time Info"] = {
            {"Start Timestamp(us)", row.Number(4)}};
        int column = 4;
        for (const std::string name : {"Elapse", "Transit", "Wait", "Synchronization", "Idle"})
          times[name + " Time(ms)"] = row.Number(++column);
      });
  database.QueryIfPresent(
      {"CommAnalyzerBandwidth"},
      keys +
          "transport_type, transit_size, transit_time, bandwidth, large_packet_ratio, "
          "package_size, count, total_duration FROM CommAnalyzerBandwidth",
      [&](const DbRow& row) {
        Json& link =
            RecordOf(profile.communication, row)["Communication Bandwidth Info"][row.Text(4)];
        int column = 4;
        for (const char* key :
             {"Transit Size(MB)", "Transit Time(ms)", "Bandwidth(GB/s)", "Large Packet Ratio"})
          link[key] = row.Number(++column);
        link.emplace("Size Distribution", Json::object());
        if (row.Integer(10) > 0)
          link["Size Distribution"][row.Text(9)] = {row.Integer(10), row.Number(11)};
      });
  database.QueryIfPresent(
      {"CommAnalyzerMatrix"},
      keys +
          "src_rank || '-' || dst_rank, transport_type, transit_size, transit_time, "
          "op_name FROM CommAnalyzerMatrix",
      [&](const DbRow& row) {
        RecordOf(profile.matrix, row)[row.Text(4)] = {{"Transport Type", row.Text(5)},
                                                      {"Transit Size(MB)", row.Number(6)},
                                                      {"Transit Time(ms)", row.Number(7)},
                                                      {"Op Name", row.Text(8)}};
      });
}

}  // namespace

void ReadProfilerDatabase(const std::string& path, Depth depth, Profile& profile) {
  const Database database(path, Database::Mode::kRead);
  if (!database.Has("STRING_IDS"))
    throw Error(path + ": it is not a profiler database, because it has no table STRING_IDS");
  profile.platform = Platform::kNpu;
  database.QueryIfPresent({"HOST_INFO"}, "SELECT hostName, hostUid FROM HOST_INFO",
                          [&](const DbRow& row) {
                            profile.host = row.Text(0);
                            profile.metadata["hostUid"] = row.Text(1);
                          });
  database.QueryIfPresent({"RANK_DEVICE_MAP"}, "SELECT rankId, deviceId FROM RANK_DEVICE_MAP",
                          [&](const DbRow& row) {
                            if (profile.rank < 0) profile.rank = row.Integer(0);
                            profile.metadata["deviceId"] = row.Integer(1);
                          });
  if (depth == Depth::kSteps) return;
  ProfilerDatabaseReader reader(database, profile);
  reader.ReadHost(depth == Depth::kEverything);
  reader.ReadDevice(depth == Depth::kEverything);
  reader.ReadMemory(depth == Depth::kEverything);
}

void ReadAnalysisDatabase(const std::string& path, Profile& profile) {
  const Database database(path, Database::Mode::kRead);
  if (profile.communication.empty()) ReadCommunication(database, profile);
  if (!database.Has("StepTraceTime") || !profile.reported_steps.empty()) return;
  std::string sql = "SELECT step";
  for (const StepColumn& column : kStepColumns)
    sql += std::string(", ") +
           (database.Has("StepTraceTime", column.sql_name) ? column.sql_name : "0");
  database.Query(sql + " FROM StepTraceTime", [&](const DbRow& row) {
    StepTimes& times = profile.reported_steps.emplace_back(
        StepTimes{row.Text(0).empty() ? kNoStep : static_cast<int32_t>(row.Integer(0))});
    int at = 0;
    for (const StepColumn& column : kStepColumns) times.*column.field = row.Number(++at);
  });
}

}  // namespace npud::analysis
