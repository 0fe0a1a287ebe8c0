// 'npuctl stacks --duration': the difference between two readings of the ranks' recorders.
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <thread>

#include "client/commands/commands.h"
#include "client/connect/records.h"
#include "common/api/peers.h"

namespace npud {
namespace {

// A recorder always has this much in detail.
constexpr double kMaxDurationSeconds = 120;
constexpr size_t kPrintedLines = 8;

struct SampleSum {
  int64_t count = 0;
  int64_t us = 0;
};
// By thread, then frames from the innermost.
using SampledStacks = std::map<std::pair<std::string, Row>, SampleSum>;

struct SampledRank {
  v1::Process process;
  std::string error;
  SampledStacks stacks;
};

Row FramesOf(const v1::Record& record, int64_t stack) {
  const auto text = [&](int32_t index) {
    return index >= 0 && index < record.texts_size() ? record.texts(index) : "?";
  };
  Row frames;
  while (stack > 0 && stack <= record.frames_size() / 4) {
    const int32_t* frame = record.frames().data() + 4 * (stack - 1);
    frames.push_back(absl::StrCat(text(frame[1]), " (", text(frame[2]), ":",
                                  frame[3] > 0 ? absl::StrCat(frame[3]) : "?", ")"));
    stack = frame[0] < stack ? frame[0] : 0;
  }
  return frames;
}

void AddSamples(const v1::Record& record, const v1::Record::Span& span, int sign, bool all_threads,
                SampledStacks& stacks) {
  for (int at = 0; at + 3 < span.samples_size(); at += 4) {
    const int64_t* sample = span.samples().data() + at;
    const int64_t source =
        sample[1] / 16 == v1::SOURCE_IDLE ? int64_t{v1::SOURCE_STEPPING_THREAD} : sample[1] / 16;
    if (source != v1::SOURCE_STEPPING_THREAD && (!all_threads || source == v1::SOURCE_GIL_HOLDER))
      continue;
    Row frames = FramesOf(record, sample[0]);
    if (frames.empty()) frames = {"(no stack)"};
    if (sample[1] == v1::ACTIVITY_GARBAGE_COLLECTION)
      frames.insert(frames.begin(), "(garbage collection)");
    if (sample[1] == v1::ACTIVITY_GIL) frames.insert(frames.begin(), "(waiting for the GIL)");
    if (sample[1] / 16 == v1::SOURCE_IDLE) frames.insert(frames.begin(), "(idle)");
    SampleSum& sum = stacks[{source == v1::SOURCE_STEPPING_THREAD ? "steps"
                             : source == v1::SOURCE_WORKER        ? "workers"
                                                                  : "other threads",
                             frames}];
    sum.count += sign * std::clamp<int64_t>(sample[2], 0, INT32_MAX);
    sum.us += sign * std::clamp<int64_t>(sample[3], 0, int64_t{1} << 42);
  }
}

SampledRank Subtract(const v1::Record& before, const v1::Record* after, bool all_threads) {
  SampledRank rank{before.process()};
  rank.error = after == nullptr     ? "the process has exited, or its host no longer responds"
               : after->has_error() ? after->error()
                                    : after->limitation();
  if (!rank.error.empty()) return rank;
  for (const auto& span : after->spans()) {
    if (span.first_step() >= before.open().first_step())
      AddSamples(*after, span, 1, all_threads, rank.stacks);
  }
  AddSamples(*after, after->open(), 1, all_threads, rank.stacks);
  AddSamples(before, before.open(), -1, all_threads, rank.stacks);
  std::erase_if(rank.stacks,
                [](const auto& each) { return each.second.count <= 0 || each.second.us <= 0; });
  if (rank.stacks.empty())
    rank.error = "the process produced no samples in that time; check whether it is stopped";
  return rank;
}

void AddFoldedLines(const SampledRank& rank, Row& lines) {
  for (const auto& [key, sum] : rank.stacks) {
    std::string line = absl::StrCat(
        rank.process.has_role() ? absl::StrReplaceAll(rank.process.role(), {{";", ","}}) + ";" : "",
        "rank ", rank.process.rank(), key.first == "steps" ? "" : ";" + key.first);
    for (auto frame = key.second.rbegin(); frame != key.second.rend(); ++frame)
      line += ";" + absl::StrReplaceAll(*frame, {{";", ","}});
    lines.push_back(absl::StrCat(line, " ", std::max<int64_t>(sum.us / 1000, 1)));
  }
}

void AddProfileLines(const SampledRank& rank, Row& lines) {
  std::map<std::string, std::map<std::string, int64_t>> by_thread;
  SampleSum total;
  for (const auto& [key, sum] : rank.stacks) {
    const auto& [thread, frames] = key;
    // A line in a library says little without the job's own line that has called it.
    const auto own = std::ranges::find_if(frames, [](const std::string& frame) {
      return !frame.starts_with("(") && !absl::StrContains(frame, "/lib/python") &&
             !absl::StrContains(frame, "-packages/") && !absl::StrContains(frame, " (<npushim");
    });
    const bool is_called = own != frames.begin() && own != frames.end();
    by_thread[thread][absl::StrCat(is_called ? *own + " > " : "", frames[0])] += sum.us;
    if (thread == "steps") total = {total.count + sum.count, total.us + sum.us};
  }
  if (!lines.empty()) lines.emplace_back();
  lines.push_back(absl::StrCat("Rank ", rank.process.rank(), " of ", PartName(rank.process),
                               ", on ", rank.process.host(), ": ", Counted(total.count, "sample")));
  for (const std::string thread : {"steps", "other threads", "workers"}) {
    std::vector<std::pair<std::string, int64_t>> sorted(by_thread[thread].begin(),
                                                        by_thread[thread].end());
    std::ranges::stable_sort(sorted, std::greater(), [](const auto& each) { return each.second; });
    sorted.resize(std::min(sorted.size(), kPrintedLines));
    if (thread != "steps" && !sorted.empty())
      lines.push_back("  Meanwhile, in its " + thread + ":");
    for (const auto& [line, us] : sorted) {
      lines.push_back(absl::StrFormat(
          "  %3.0f%%  %s",
          100.0 * static_cast<double>(us) / static_cast<double>(std::max<int64_t>(total.us, 1)),
          line));
    }
  }
}

Json SampledRankAsJson(const SampledRank& rank) {
  Json stacks = Json::array();
  for (const auto& [key, sum] : rank.stacks) {
    stacks.push_back({{"thread", key.first},
                      {"frames", key.second},
                      {"samples", sum.count},
                      {"seconds", static_cast<double>(sum.us) / 1e6}});
  }
  const v1::Process& process = rank.process;
  return {{"job", process.job()},           {"role", TextOrNull(process.role())},
          {"rank", process.rank()},         {"host", process.host()},
          {"pid", process.pid()},           {"stacks", stacks},
          {"error", TextOrNull(rank.error)}};
}

}  // namespace

CommandResult RunSampledStacks(const Arguments& arguments, Fleet& fleet,
                               const v1::Selector& selector) {
  const auto seconds = ParseSeconds(arguments.Get("--duration"));
  if (!seconds.ok()) return Invalid(seconds.error(), "--duration");
  if (*seconds <= 0 || *seconds > kMaxDurationSeconds)
    return Invalid("--duration must be more than 0, and at most 2m");
  v1::GetRecordsRequest request;
  *request.mutable_selector() = selector;
  request.set_last_s(0);
  request.set_max_spans(INT32_MAX);
  const auto start = std::chrono::steady_clock::now();
  RecordReplies first = fleet.AskAll(&DaemonConnection::Records, request);
  const auto before = JoinRecords(first);
  if (before.empty() && ErrorsOf(first).empty())
    return absl::NotFoundError("no running rank matches; see 'npuctl status'");
  if (!before.empty()) std::this_thread::sleep_for(std::chrono::duration<double>(*seconds));
  request.set_last_s(
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() + 15);
  RecordReplies second = before.empty() ? first : fleet.AskAll(&DaemonConnection::Records, request);
  std::map<std::pair<std::string, int64_t>, const v1::Record*> after;
  for (const v1::Record* record : JoinRecords(second))
    after[{record->process().host(), record->process().pid()}] = record;

  Json json = {{"profiles", Json::array()}};
  Row lines;
  size_t lacking = 0;
  for (const v1::Record* record : before) {
    const SampledRank rank =
        Subtract(*record, after[{record->process().host(), record->process().pid()}],
                 arguments.IsOn("--threads"));
    json["profiles"].push_back(SampledRankAsJson(rank));
    if (rank.error.empty()) {
      arguments.IsOn("--folded") ? AddFoldedLines(rank, lines) : AddProfileLines(rank, lines);
    } else {
      ++lacking;
      PrintNotice(absl::StrCat("no profile of rank ", rank.process.rank(), " of ",
                               PartName(rank.process), ": ", rank.error));
    }
  }
  const ExitCode code = PrintResult(arguments, json, lines, ErrorsOf(first), first.size());
  return lacking == 0 ? code : lacking < before.size() ? kPartial : kFailed;
}

}  // namespace npud
