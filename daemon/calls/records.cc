#include "daemon/calls/records.h"

#include <set>

#include "analysis/why/summaries.h"
#include "common/api/peers.h"
#include "common/api/status.h"
#include "daemon/records/flight_recorder.h"
#include "daemon/records/record_reader.h"
#include "daemon/system/departure.h"

namespace npud {
namespace {

constexpr std::chrono::milliseconds kCollectivesTimeout{500};
// For all ranks together, which bounds the reply.
constexpr int kMaxReplySpans = 1 << 17;

struct LiveRank {
  ProcessId id = 0;
  v1::Record* record = nullptr;
  RecordReader::Memory memory;
  bool owes_collectives = false;
};

bool IsSelected(const v1::Selector& selector, const v1::Process& process) {
  const auto allows = [](const auto& list, const auto& value) {
    return list.empty() || std::ranges::count(list, value) > 0;
  };
  return (selector.job().empty() || process.job() == selector.job()) &&
         (selector.job_id() == 0 || process.scheduler_job() == std::to_string(selector.job_id())) &&
         (process.pod_uid().empty() || allows(selector.pod_uids(), process.pod_uid())) &&
         allows(selector.pids(), process.pid()) && allows(selector.rank_list(), process.rank()) &&
         HasRole(selector, process.role());
}

// Whole jobs, since a rank that went long before its peers is the one that matters.
void KeepWanted(std::vector<EndedRecords::Found>& ended, const v1::GetRecordsRequest& request,
                const v1::RecordList& live) {
  std::erase_if(ended,
                [&](auto& each) { return !IsSelected(request.selector(), each.header.process()); });
  std::set<std::string> jobs;
  for (const v1::Record& record : live.records()) jobs.insert(record.process().job());
  for (const auto& [header, read] : ended) {
    if (header.ending().ago_s() <= request.ended_within_s()) jobs.insert(header.process().job());
  }
  if (!ended.empty()) jobs.insert(ended.back().header.process().job());
  std::erase_if(ended, [&](auto& each) { return !jobs.contains(each.header.process().job()); });
}

}  // namespace

absl::StatusOr<v1::RecordList> CollectRecords(CoreClient& core, const Caller& caller,
                                              v1::GetRecordsRequest request) {
  if (const absl::Status status = Normalize(*request.mutable_selector()); !status.ok())
    return status;
  const Time asked = std::chrono::steady_clock::now();
  const ProcessRegistry& registry = core.core().processes();
  v1::RecordList list;
  std::vector<LiveRank> live;
  std::vector<EndedRecords::Found> ended;
  const absl::Status status = core.OnLoop([&] {
    if (request.has_ended_within_s()) ended = core.ended().VisibleTo(caller);
    const auto selection = core.core().Choose(caller, request.selector());
    if (!selection.ok())
      return absl::IsNotFound(selection.status()) ? absl::OkStatus() : selection.status();
    for (const Process* process : selection->processes) {
      LiveRank& rank = live.emplace_back(LiveRank{process->id, list.add_records()});
      *rank.record->mutable_process() = registry.Describe(*process);
      rank.record->set_accelerator(process->facts.has_accelerator);
      RecordReader* reader = process->link->features().record;
      if (reader == nullptr) {
        rank.record->set_error(
            process->identity.kind == LinkKind::kShim
                ? "its recorder is off (NPUD_RECORD=0), or its npushim is too old to have one"
                : "it has no npushim");
        continue;
      }
      rank.memory = reader->SharedMemory();
      rank.owes_collectives = request.collectives() && SeemsToHang(rank.memory.record->get());
      if (rank.owes_collectives) reader->AskForCollectives();
    }
    return absl::OkStatus();
  });
  if (!status.ok()) return status;

  const auto has_answered = [&](LiveRank& rank) {
    const Process* process = rank.owes_collectives ? registry.Find(rank.id) : nullptr;
    if (process != nullptr) rank.memory = process->link->features().record->SharedMemory();
    return process == nullptr || rank.memory.collectives_taken >= asked;
  };
  const absl::Status waited = core.AwaitOnLoop(
      [&] { return std::ranges::count_if(live, has_answered) == std::ssize(live); },
      asked + kCollectivesTimeout);
  if (!waited.ok()) return waited;

  request.set_max_spans(
      std::min(request.max_spans(), kMaxReplySpans / std::max(list.records_size(), 1)));
  for (const auto& [id, record, memory, owes] : live) {
    if (memory.record)
      ReadRecord(memory.record->get(), request, std::chrono::steady_clock::now(), *record);
    if (memory.collectives_taken >= asked) ReadCollectives(memory.collectives->get(), *record);
    if (IsStopped(static_cast<pid_t>(record->process().pid())))
      record->mutable_latest()->set_stopped(true);
  }
  KeepWanted(ended, request, list);
  for (const auto& [header, read_rest] : ended) {
    v1::Record& record = *list.add_records() = request.has_last_s() ? v1::Record() : read_rest();
    record.MergeFrom(header);
  }
  if (request.has_summarize_last_s()) why::ReduceToSummaries(list, request.summarize_last_s());
  return list;
}

}  // namespace npud
