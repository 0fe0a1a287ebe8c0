#include <gtest/gtest.h>
#include <sys/mman.h>

#include <random>
#include <span>

#include "daemon/records/ended_records.h"
#include "daemon/records/flight_recorder.h"
#include "daemon/records/record_reader.h"
#include "daemon/system/linux_host.h"
#include "ipc/record.h"

namespace npud {
namespace {

UniqueFd MemoryWith(const void* bytes, size_t size) {
  UniqueFd memory(memfd_create("test", 0));
  EXPECT_EQ(pwrite(memory.get(), bytes, size, 0), static_cast<ssize_t>(size));
  return memory;
}

v1::Record ReadBack(const ipc::Record& written, int max_spans) {
  v1::GetRecordsRequest request;
  request.set_max_spans(max_spans);
  v1::Record record;
  ReadRecord(MemoryWith(&written, sizeof written).get(), request, Time(), record);
  return record;
}

TEST(ReadRecord, ThinningKeepsAllTheTimeAndTheWorstStep) {
  const auto written = std::make_unique<ipc::Record>();
  written->header.end_recent = 5000;
  for (int64_t step = 0; step < 5000; ++step) {
    written->recent[step] = {.first_step = step, .steps = 1, .wall_us = step == 777 ? 9000U : 100U};
  }
  const v1::Record record = ReadBack(*written, 256);
  EXPECT_LE(record.spans_size(), 256);
  int64_t wall_us = 0;
  for (const auto& span : record.spans()) wall_us += span.wall_us();
  EXPECT_EQ(wall_us, 4999 * 100 + 9000);
  const auto worst = std::ranges::max(record.spans(), {}, &v1::Record::Span::wall_us);
  EXPECT_EQ(std::pair(worst.first_step(), worst.steps()), std::pair(int64_t{777}, int64_t{1}));
}

TEST(ReadRecord, RandomMemoryGivesABoundedRecordWhoseIndexesAreValid) {
  const auto written = std::make_unique<ipc::Record>();
  for (unsigned seed = 0; seed < 4; ++seed) {
    std::mt19937 random(seed);
    for (uint32_t& word :
         std::span(reinterpret_cast<uint32_t*>(written.get()), sizeof(ipc::Record) / 4)) {
      word = random() % 3 == 0 ? 0 : random() >> (random() % 32);
    }
    EXPECT_TRUE(ReadBack(*written, 64).has_error() || written->header.version == 1);
    written->header.version = ipc::Record::kVersion;
    written->header.has_failed = 0;
    const v1::Record record = ReadBack(*written, 64);
    EXPECT_LT(record.ByteSizeLong(), sizeof(ipc::Record));
    for (int at = 0; at < record.frames_size(); at += 4) {
      ASSERT_LE(record.frames(at), at / 4);
      ASSERT_LT(std::max(record.frames(at + 1), record.frames(at + 2)), record.texts_size());
    }
  }
}

TEST(ReadCollectives, KeepsTheOldestPendingOneAndSkipsWhatItDoesNotKnow) {
  std::string dump = R"([{"entries": [{"process_group": 7}, 3)";
  for (int number = 1; number <= 30; ++number) {
    dump +=
        R"(, {"process_group": ["0", "default"], "profiling_name": "hccl:all_reduce", "collective_seq_id": )" +
        std::to_string(number) + (number < 5 ? R"(, "retired": true})" : R"(, "retired": false})");
  }
  dump += "]}]";
  v1::Record record;
  ReadCollectives(MemoryWith(dump.data(), dump.size() - 1).get(), record);
  EXPECT_EQ(record.collectives_size(), 0);
  ReadCollectives(MemoryWith(dump.data(), dump.size()).get(), record);
  ASSERT_EQ(record.collectives_size(), 8);
  EXPECT_EQ(record.collectives(0).name(), "all_reduce");
  EXPECT_EQ(record.collectives(0).number(), 5);
  EXPECT_EQ(record.collectives(7).number(), 30);
}

TEST(EndedRecords, OneUserCannotPushOutAnothers) {
  EventLoop loop;
  const LinuxHost host;
  EndedRecords ended(loop, host, "");
  ended.OnDeparture({.uid = 1}, Departure::kDied, -1);
  ended.OnDeparture({.uid = 3}, Departure::kRunsOn, -1);
  for (size_t i = 0; i < EndedRecords::kMaxRecords + 5; ++i)
    ended.OnDeparture({.uid = 2}, Departure::kDied, -1);
  EXPECT_EQ(ended.VisibleTo({.uid = 1}).size(), 1);
  EXPECT_EQ(ended.VisibleTo({.uid = 2}).size(), EndedRecords::kMaxRecords - 1);
  EXPECT_EQ(ended.VisibleTo({.uid = 3}).size(), 0);
}

}  // namespace
}  // namespace npud
