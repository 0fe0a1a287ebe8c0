#include "analysis/analyses/steps.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <filesystem>

#include "analysis/model/interval_union.h"
#include "analysis/readers/folders.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

constexpr double kAgreementUs = 1;
constexpr double kMinNotedPreparingUs = 100;

std::vector<StepTimes> ComputeSteps(const Profile& profile) {
  std::map<int32_t, WorkIntervals> steps;
  std::map<int32_t, IntervalUnion> receiving;
  profile.ForEachWorkSpan([&](const Span& span) {
    const int32_t step = span.kind == Kind::kOperator ? profile.StepAt(span.start) : span.step;
    steps[step].Add(span);
    if (profile.NameOf(span).starts_with("hcom_receive")) receiving[step].Add(span);
  });
  if (profile.platform == Platform::kCpu) {
    for (const StepRange& range : profile.steps) steps.try_emplace(range.step);
  }
  if (steps.size() > 1) steps.erase(kNoStep);
  std::map<int32_t, StepRange> ranges;
  for (const StepRange& range : profile.steps) ranges.emplace(range.step, range);
  std::vector<StepTimes> result;
  Ns idle_from = INT64_MIN;
  for (const auto& [step, covered] : steps) {
    double span_us = covered.all.extent_us();
    double preparing = 0;
    if (const auto range = ranges.find(step);
        range != ranges.end() && profile.platform == Platform::kCpu) {
      span_us =
          std::max(covered.busy.us(), ToMicroseconds(range->second.end - range->second.start));
    } else if (range != ranges.end()) {
      preparing = std::max(
          0.0, ToMicroseconds(covered.all.first() - std::max(range->second.start, idle_from)));
      // The vendor's table keeps that wait apart, and lacks the one after the last task. On a GPU
      // both are free time like any other.
      if (profile.platform == Platform::kGpu) {
        const Ns after = std::max<Ns>(0, range->second.end - covered.all.last());
        span_us += std::exchange(preparing, 0) + ToMicroseconds(after);
      }
    }
    idle_from = covered.all.last();
    const double exposed = covered.busy.us() - covered.computing.us();
    const double bubble = receiving[step].us();
    result.push_back({step, covered.computing.us(), exposed, covered.communication.us() - exposed,
                      covered.communication.us(), span_us - covered.busy.us(), span_us - bubble,
                      bubble, std::max(0.0, exposed - bubble), preparing});
  }
  return result;
}

bool Agree(const std::vector<StepTimes>& computed, const std::vector<StepTimes>& reported) {
  return std::ranges::equal(computed, reported, [](const StepTimes& a, const StepTimes& b) {
    return a.step == b.step &&
           std::max({std::abs(a.computing - b.computing), std::abs(a.exposed - b.exposed),
                     std::abs(a.free - b.free)}) <= kAgreementUs;
  });
}

}  // namespace

double RankSteps::total_us() const {
  double total = 0;
  for (const StepTimes& times : steps) total += times.total() + times.preparing;
  return total;
}

RankSteps TakeSteps(Profile& profile) {
  RankSteps rank;
  rank.steps = ComputeSteps(profile);
  for (const Span& span : profile.on_device) {
    rank.kernel_count += static_cast<size_t>(span.kind == Kind::kKernel);
  }
  // NCCL's SendRecv kernels also serve all-to-all, so they prove nothing.
  for (Name name = 0; name < profile.names.size(); ++name) {
    rank.uses_p2p |= StartsWithAny(
        profile.names[name], {"hcom_send", "hcom_receive", "hcom_batchsendrecv", "c10d::send",
                              "c10d::recv", "nccl:send", "nccl:recv", "gloo:send", "gloo:recv"});
  }
  if (profile.platform == Platform::kCpu) rank.kernel_count = profile.on_host.size();
  static_cast<RankFacts&>(rank) = std::move(static_cast<RankFacts&>(profile));
  rank.is_computed = rank.reported_steps.empty() || Agree(rank.steps, rank.reported_steps);
  if (!rank.is_computed) {
    if (!rank.steps.empty())
      rank.notes.emplace_back(
          "its kernels do not add up to the vendor's step times, so those are shown");
    rank.steps = rank.reported_steps;
  }
  if (rank.is_rank_guessed)
    rank.notes.emplace_back(
        "it does not record its rank, so it is numbered by the order of the files");
  if (rank.steps.empty())
    rank.notes.emplace_back("it holds no kernels or operators, so there are no step times");
  if (rank.steps.size() == 1 && rank.steps[0].step == kNoStep)
    rank.notes.emplace_back("it has no step marks, so it counts as one step");
  for (const StepTimes& times : rank.steps) rank.uses_p2p |= times.bubble > 0;
  return rank;
}

void KeepOnePerRank(std::vector<RankSteps>& ranks, Report& report) {
  // The vendor's folders carry their time in their names, which copying does not change.
  const auto age = [](const RankSteps& rank) {
    std::error_code ignored;
    return std::pair(FirstGroup(rank.path, R"((\d*)_ascend_(?!.*_ascend_))"),
                     std::filesystem::last_write_time(rank.path, ignored));
  };
  std::ranges::stable_sort(ranks, [&](const RankSteps& a, const RankSteps& b) {
    return a.rank != b.rank ? a.rank < b.rank : age(a) > age(b);
  });
  const auto end =
      std::unique(ranks.begin(), ranks.end(),
                  [](const RankSteps& a, const RankSteps& b) { return a.rank == b.rank; });
  if (end != ranks.end()) {
    report.notes.push_back(
        absl::StrCat("some ranks have several captures; the newest of each is used, and ",
                     ranks.end() - end, " left out"));
  }
  ranks.erase(end, ranks.end());
}

void DescribeSteps(const std::vector<RankSteps>& ranks, size_t terminal_rows, Report& report) {
  Table table{"Steps",
              {"Rank", "Step", "Computing (ms)", "Exposed communication (ms)", "Free (ms)",
               "Total (ms)", "Preparing (ms)"},
              {},
              terminal_rows};
  std::map<std::string, std::vector<int64_t>> ranks_of_note;
  for (const RankSteps& rank : ranks) {
    RankBar bar{rank.rank};
    const double to_mean_ms = 1000 * static_cast<double>(rank.steps.size());
    for (const StepTimes& times : rank.steps) {
      table.rows.push_back(
          {rank.rank, StepJson(times.step), times.computing / 1000, times.exposed / 1000,
           times.free / 1000, times.total() / 1000,
           rank.platform != Platform::kNpu ? Json() : Json(times.preparing / 1000)});
      bar.computing += times.computing / to_mean_ms;
      bar.exposed += times.exposed / to_mean_ms;
      bar.free += times.free / to_mean_ms;
    }
    if (!rank.steps.empty()) report.bars.push_back(bar);
    for (const std::string& note : rank.notes) ranks_of_note[note].push_back(rank.rank);
  }
  WarnOfClockJumps(ranks, report);
  report.tables.push_back(std::move(table));
  for (const auto& [note, numbers] : ranks_of_note)
    report.notes.push_back(RanksText(numbers) + ": " + note);
}

void DescribeMeanStep(const std::vector<RankSteps>& ranks, Report& report) {
  RankBar sum;
  for (const RankBar& bar : report.bars)
    sum = {0, sum.computing + bar.computing, sum.exposed + bar.exposed, sum.free + bar.free};
  if (const double total = sum.computing + sum.exposed + sum.free; total > 0) {
    report.headlines.push_back(absl::StrFormat(
        "A step takes %.1f ms on the %s: %.0f%% computing, %.0f%% exposed communication, %.0f%% "
        "free.",
        total / static_cast<double>(report.bars.size()), PlatformName(ranks[0].platform),
        100 * sum.computing / total, 100 * sum.exposed / total, 100 * sum.free / total));
  }
  std::vector<double> preparing;
  for (const RankSteps& rank : ranks) {
    for (const StepTimes& times : rank.steps) preparing.push_back(times.preparing);
  }
  if (const double us = Median(preparing); us >= kMinNotedPreparingUs) {
    report.headlines.push_back(
        absl::StrFormat("Before that, the device waits %.1f ms for its first task.", us / 1000));
  }
}

void WarnOfClockJump(const std::string& who, Report& report) {
  report.headlines.push_back("Warning: the wall clock jumped during the capture of " + who +
                             ", so its times may be wrong; capture again.");
}

Json StepJson(int32_t step) { return step == kNoStep ? Json() : Json(step); }

double Median(std::vector<double> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

std::string RanksText(const std::vector<int64_t>& ranks) {
  const std::string list = FormatRanges(ranks);
  return (list.find_first_of(",-") == std::string::npos ? "rank " : "ranks ") + list;
}

}  // namespace npud::analysis
