#include "analysis/analyses/steps.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/time.h>

#include <filesystem>
#include <set>

#include "analysis/model/communication_names.h"
#include "analysis/readers/folders.h"
#include "analysis/readers/sources.h"
#include "common/api/wording.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

constexpr double kAgreementUs = 1;
constexpr double kMinNotedPreparingUs = 100;
// Shares of the time.
constexpr double kLeastExplainedFreeShare = 0.1;
constexpr double kLeastNamedShare = 0.02;
constexpr size_t kMaxNamedCauses = 3;

void AddTimes(const StepTimes& times, double factor, StepTimes& sum) {
  for (const StepColumn& column : kStepColumns) sum.*column.field += factor * times.*column.field;
}

// Fills in the steps and their details. Returns what fused kernels add to each step's exposed time.
std::map<int32_t, double> ComputeSteps(const Profile& profile, RankSteps& rank, Intervals* free) {
  const std::vector<StepWindow> windows = StepWindows(profile);
  std::vector<DeviceTime> devices = MeasureDevices(profile, windows);
  const double share = 1 / static_cast<double>(devices.size());
  std::map<int32_t, StepTimes> steps;
  std::map<int32_t, double> fused_us;
  for (const DeviceTime& device : devices) {
    for (size_t i = 0; i < windows.size(); ++i) {
      const int32_t step = windows[i].step;
      AddTimes(device.steps[i], share, steps.try_emplace(step, StepTimes{step}).first->second);
      fused_us[step] += share * device.fused_us[i];
      if (devices.size() > 1) AddTimes(device.steps[i], 1, rank.devices[device.device]);
    }
  }
  for (const auto& [step, times] : steps) rank.steps.push_back(times);
  if (free != nullptr) *free = devices[0].free;
  std::vector<FreeCauses> causes = ExplainFreeTime(profile, windows, std::move(devices[0].free));
  for (size_t i = 0; i < windows.size(); ++i)
    rank.details[windows[i].step] = {devices[0].strips[i], std::move(causes[i])};
  return fused_us;
}

// The vendor counts a fused kernel as computing, though it holds the wait for other ranks.
std::vector<StepTimes> WithFusedAsExposed(std::vector<StepTimes> reported,
                                          std::map<int32_t, double> fused_us) {
  for (StepTimes& times : reported) {
    const double us = std::min(fused_us[times.step], times.computing);
    times.computing -= us;
    for (double* each : {&times.exposed, &times.communication, &times.exposed_less_receive})
      *each += us;
  }
  return reported;
}

void DescribeDevices(const std::vector<RankSteps>& ranks, Report& report) {
  const auto has_several = [](const RankSteps& rank) { return !rank.devices.empty(); };
  const auto rank = std::ranges::find_if(ranks, has_several);
  if (rank == ranks.end()) return;
  std::vector<std::string> parts;
  for (const auto& [device, times] : rank->devices) {
    parts.push_back(absl::StrFormat("%s %d is %.0f%% free", PlatformName(rank->platform), device,
                                    100 * times.free / std::max(times.total(), 1.0)));
  }
  report.headlines.push_back(absl::StrCat(
      "Rank ", rank->rank, " uses ", parts.size(),
      " devices, so its times are the mean over those devices: ", Join(parts, ", "), "."));
}

void DescribeFreeTime(const std::vector<RankSteps>& ranks, Report& report) {
  FreeCauses all;
  double total_us = 0;
  double free_us = 0;
  for (const RankSteps& rank : ranks) {
    if (rank.details.empty()) continue;
    std::ranges::move(rank.free_causes(), std::back_inserter(all));
    total_us += rank.total_us();
    free_us += rank.Sum(&StepTimes::free) + rank.Sum(&StepTimes::preparing);
  }
  if (free_us <= kLeastExplainedFreeShare * total_us) return;
  std::vector<std::string> parts;
  double explained_us = 0;
  for (const FreeCause& each : JoinCauses(std::move(all))) {
    explained_us += each.us;
    if (parts.size() < kMaxNamedCauses && each.us >= kLeastNamedShare * total_us)
      parts.push_back(
          absl::StrFormat("%.0f%% %s", 100 * std::min(each.us / free_us, 1.0), each.phrase));
  }
  if (!parts.empty())
    report.headlines.push_back("Of the free time, the host spends " + Join(parts, ", ") + ".");
  if (explained_us < free_us / 2 && std::ranges::none_of(ranks, &RankSteps::has_functions)) {
    report.notes.emplace_back(
        "the trace does not explain most of the free time; to see the Python functions, capture "
        "with --with-stack");
  }
}

// "Job slurm-7. Capture 6850985bb0: 4 ranks on 2 hosts, 2026-12-25 14:05 UTC".
std::string DescribeCapture(const std::vector<RankSteps>& ranks) {
  std::set<std::string> jobs, ids, hosts;
  Ns began = 0;
  for (const RankSteps& rank : ranks) {
    ids.insert(CaptureIdOf(rank.path));
    jobs.insert(rank.job);
    hosts.insert(rank.host);
    began = std::max(began, rank.began_unix_ns);
  }
  jobs.erase("");
  hosts.erase("");
  return absl::StrCat(
      jobs.empty()       ? ""
      : jobs.size() == 1 ? "Job " + *jobs.begin() + ". "
                         : absl::StrCat(jobs.size(), " jobs. "),
      ids.size() == 1 && !ids.begin()->empty() ? "Capture " + *ids.begin() + ": " : "",
      Counted(std::ssize(ranks), "rank"),
      hosts.empty()       ? ""
      : hosts.size() == 1 ? " on " + *hosts.begin()
                          : absl::StrCat(" on ", hosts.size(), " hosts"),
      began == 0 ? ""
                 : absl::FormatTime(", %Y-%m-%d %H:%M UTC", absl::FromUnixNanos(began),
                                    absl::UTCTimeZone()));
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

double RankSteps::Sum(double StepTimes::*field) const {
  double sum = 0;
  for (const StepTimes& times : steps) sum += times.*field;
  return sum;
}

FreeCauses RankSteps::free_causes() const {
  FreeCauses all;
  for (const auto& [step, each] : details) std::ranges::copy(each.causes, std::back_inserter(all));
  return JoinCauses(std::move(all));
}

RankSteps TakeSteps(Profile& profile, Intervals* free) {
  RankSteps rank;
  const std::map<int32_t, double> fused_us = ComputeSteps(profile, rank, free);
  rank.has_functions = !profile.functions.empty();
  for (const Span& span : profile.on_device) {
    rank.kernel_count += static_cast<size_t>(span.kind == Kind::kKernel);
  }
  // NCCL's SendRecv kernels also serve all-to-all, so they prove nothing.
  for (Name name = 0; name < profile.names.size(); ++name) {
    rank.uses_p2p |= StartsWithAny(
        profile.names[name], {"hcom_send", "hcom_receive", "hcom_batchsendrecv", "c10d::send",
                              "c10d::recv", "nccl:send", "nccl:recv", "gloo:send", "gloo:recv"});
    rank.has_experts |= name < profile.communicates.size() && profile.communicates[name] &&
                        IsExpertExchange(profile.names[name]);
  }
  if (profile.platform == Platform::kCpu)
    rank.kernel_count = std::ranges::count(profile.on_host, Kind::kOperator, &Span::kind);
  static_cast<RankFacts&>(rank) = std::move(static_cast<RankFacts&>(profile));
  const std::vector<StepTimes> reported = WithFusedAsExposed(rank.reported_steps, fused_us);
  rank.is_computed = reported.empty() || !rank.devices.empty() || Agree(rank.steps, reported);
  if (!rank.is_computed) {
    if (!rank.steps.empty())
      rank.notes.emplace_back(
          "the kernel times do not add up to the step times that the Ascend profiler reports, so "
          "the profiler's step times are shown");
    rank.steps = reported;
    rank.details.clear();
  }
  if (std::ranges::any_of(fused_us, [](const auto& each) { return each.second > 0; })) {
    rank.notes.emplace_back(
        "fused kernels that communicate count as communication in this report, but as computing in "
        "the Ascend profiler's table");
  }
  if (rank.is_rank_guessed)
    rank.notes.emplace_back(
        "the trace does not record its rank, so the rank number comes from the order of the files");
  if (rank.steps.empty() && !rank.lacks_kernels)
    rank.notes.emplace_back("the trace has no kernels or operators, so there are no step times");
  if (rank.steps.size() == 1 && rank.steps[0].step == kNoStep)
    rank.notes.emplace_back("the trace has no step marks, so it counts as one step");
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
  const auto leave_out = [&](auto is_unwanted, const std::string& reason) {
    std::vector<std::string> names;
    for (const RankSteps& rank : ranks) {
      if (is_unwanted(rank)) names.push_back(BaseName(rank.path));
    }
    if (names.empty()) return;
    std::erase_if(ranks, is_unwanted);
    report.notes.push_back(absl::StrCat(
        Printable(names[0]),
        names.size() == 1 ? " is" : absl::StrCat(" and ", names.size() - 1, " more are"),
        " skipped, ", reason));
  };
  const auto is_helper = [](const RankSteps& rank) {
    return rank.is_rank_guessed && rank.platform == Platform::kCpu;
  };
  if (std::ranges::any_of(ranks,
                          [](const RankSteps& rank) { return rank.platform != Platform::kCpu; }))
    leave_out(is_helper,
              "because a trace with no rank number and no device activity is not from a rank");
  // Ranks of different captures have not waited for each other.
  if (const std::string newest = CaptureIdOf(std::ranges::max_element(ranks, {}, age)->path);
      !newest.empty()) {
    leave_out([&](const RankSteps& rank) { return CaptureIdOf(rank.path) != newest; },
              "because only the newest of several captures is used: " + newest);
  }
  std::ranges::stable_sort(ranks, [&](const RankSteps& a, const RankSteps& b) {
    return a.rank != b.rank ? a.rank < b.rank : age(a) > age(b);
  });
  const auto end =
      std::unique(ranks.begin(), ranks.end(),
                  [](const RankSteps& a, const RankSteps& b) { return a.rank == b.rank; });
  if (end != ranks.end()) {
    report.notes.push_back(
        absl::StrCat("some ranks have several captures; only the newest of each rank is used, so "
                     "the analysis skips ",
                     Counted(ranks.end() - end, "older capture")));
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
  std::vector<int64_t> without_kernels;
  for (const RankSteps& rank : ranks) {
    if (rank.lacks_kernels) without_kernels.push_back(rank.rank);
  }
  if (!without_kernels.empty()) {
    report.headlines.push_back("The trace of " + RanksText(without_kernels) +
                               " has kernel launches but no kernels, so it has no step times. The "
                               "profiler could not record the device. Check that CUPTI is "
                               "installed and permitted, and that no other tool is using CUPTI.");
  }
  report.subtitle = DescribeCapture(ranks);
  report.tables.push_back(std::move(table));
  for (const auto& [note, numbers] : ranks_of_note)
    report.notes.push_back(RanksText(numbers) + ": " + note);
}

void DescribeMeanStep(const std::vector<RankSteps>& ranks, Report& report) {
  RankBar sum;
  for (const RankBar& bar : report.bars)
    sum = {0, sum.computing + bar.computing, sum.exposed + bar.exposed, sum.free + bar.free};
  if (const double total = sum.computing + sum.exposed + sum.free; total > 0) {
    const bool is_unmarked = std::ranges::all_of(ranks, [](const RankSteps& rank) {
      return rank.steps.empty() || rank.steps.back().step == kNoStep;
    });
    report.headlines.push_back(absl::StrFormat(
        "%s %.1f ms on the %s: %.0f%% computing, %.0f%% exposed communication, %.0f%% free.",
        is_unmarked ? "The trace has no step marks, and covers" : "A step takes",
        total / static_cast<double>(report.bars.size()), PlatformName(ranks[0].platform),
        100 * sum.computing / total, 100 * sum.exposed / total, 100 * sum.free / total));
  }
  std::vector<double> preparing;
  for (const RankSteps& rank : ranks) {
    for (const StepTimes& times : rank.steps) preparing.push_back(times.preparing);
  }
  if (const double us = Median(preparing); us >= kMinNotedPreparingUs) {
    report.headlines.push_back(absl::StrFormat(
        "Before each step, the device waits %.1f ms for its first task.", us / 1000));
  }
  DescribeDevices(ranks, report);
  DescribeFreeTime(ranks, report);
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
