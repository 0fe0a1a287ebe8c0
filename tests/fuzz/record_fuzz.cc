// A job's record and its flight recorder, from the shared memory to the answer of 'npuctl why'.
#include <cstring>

#include "analysis/why/why.h"
#include "client/views/why_output.h"
#include "daemon/records/flight_recorder.h"
#include "daemon/records/record_reader.h"
#include "shim/recorder/history.h"
#include "tests/fuzz/targets.h"

namespace npud::fuzz {
namespace {

// Steps that the input chooses, so that the damage falls on a record that means something.
void WriteSteps(std::string_view bytes, ipc::Record& record) {
  static const shim::Code kCodes[] = {{"all_reduce", "/torch/distributed/distributed_c10d.py", 1},
                                      {"__next__", "/torch/utils/data/dataloader.py", 2},
                                      {"forward", "train.py", 3},
                                      {"wait", "/lib/python3/threading.py", 4}};
  shim::History history(record, 0);
  int64_t now_ns = 0;
  for (const unsigned char byte : bytes.substr(0, 96)) {
    const uint64_t us = uint64_t{20'000} << (byte >> 5);
    const shim::Frame frames[] = {{&kCodes[byte & 3], 1}, {&kCodes[2], 2}};
    history.AddTime(us, {us / 2, us / 4}, false);
    for (int i = 0; i < 8; ++i)
      history.AddSample(frames, ipc::Source::kSteppingThread, ipc::Activity((byte >> 2) & 7),
                        us / 8);
    history.EndSteps(1, now_ns += static_cast<int64_t>(us) * 1000);
  }
}

// Each 11 bytes put one word at the start of one of the record's parts, or near it.
void Damage(std::string_view bytes, ipc::Record& record) {
  void* const parts[] = {&record.header, &record.exit, record.coarse, record.recent,
                         record.samples, record.nodes, record.text};
  for (; bytes.size() >= 11; bytes.remove_prefix(11)) {
    uint16_t word = 0;
    std::memcpy(&word, &bytes[1], sizeof word);
    char* const part =
        static_cast<char*>(parts[static_cast<unsigned char>(bytes[0]) % std::size(parts)]);
    std::memcpy(part + size_t{4} * (word % 2048), &bytes[3], 8);
  }
}

v1::Record RankFrom(std::string_view bytes, int rank) {
  constexpr size_t kBytes = sizeof(ipc::Record);
  const MemoryFile memory("");
  Require(ftruncate(memory.fd.get(), kBytes) == 0);
  void* shared = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory.fd.get(), 0);
  auto& written = *new (shared) ipc::Record;
  WriteSteps(bytes, written);
  Damage(bytes.substr(std::min<size_t>(bytes.size(), 96)), written);
  munmap(shared, kBytes);

  v1::Record record;
  v1::GetRecordsRequest request;
  request.set_max_spans(64);
  ReadRecord(memory.fd.get(), request, Time(std::chrono::seconds(60)), record);
  ReadCollectives(MemoryFile(bytes).fd.get(), record);
  if (const auto ending = ReadExit(memory.fd.get()); ending.orderly())
    *record.mutable_ending() = ending;
  record.mutable_process()->set_rank(rank);
  record.mutable_process()->set_seconds_since_step(bytes.size() % 4 == 0 ? 100 : 0);
  if (bytes.size() % 8 != 0) record.mutable_latest()->clear_age_s();
  Require(record.ByteSizeLong() < 4 * kBytes);
  return record;
}

}  // namespace

void Record(std::string_view bytes) {
  // What a daemon sends is not trusted either.
  v1::RecordList list;
  if (!list.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) list.Clear();
  *list.add_records() = RankFrom(bytes.substr(0, bytes.size() / 2), 0);
  *list.add_records() = RankFrom(bytes.substr(bytes.size() / 2), 1);
  std::vector<const v1::Record*> records;
  for (const v1::Record& record : list.records()) records.push_back(&record);
  why::WaitedFor(records);
  for (const why::Answer& answer : why::Explain(records, {.with_pictures = true})) {
    Require(!JsonText(AnswerAsJson(answer), -1).empty());
    Require(answer.state != why::JobState::kHealthy || answer.findings.empty());
  }
}

}  // namespace npud::fuzz
