// Where each step's time went, on one rank and across many.
#pragma once

#include "analysis/analyses/device_time.h"
#include "analysis/analyses/free_time.h"
#include "analysis/reports/report.h"

namespace npud::analysis {

struct StepDetails {
  Strip strip{};
  FreeCauses causes;
};

struct RankSteps : RankFacts {
  std::vector<StepTimes> steps;            // With several devices, their mean.
  std::map<int, StepTimes> devices;        // The sum over the steps, if there are several devices.
  std::map<int32_t, StepDetails> details;  // Of the busiest device, if there were spans.
  bool is_computed = false;  // From kernels or operators, and not taken from the vendor's table.
  bool uses_p2p = false;
  bool has_experts = false;
  bool has_functions = false;
  size_t kernel_count = 0;

  double total_us() const;  // With the waits before steps.
  double Sum(double StepTimes::*field) const;
  FreeCauses free_causes() const;
};

// Takes the profile's facts, and leaves its spans. `free` gets the moments of the steps at which
// the busiest device was free.
RankSteps TakeSteps(Profile& profile, Intervals* free = nullptr);

// Sorts by rank. It keeps the newest of several captures, leaves out what is no rank, and says so.
void KeepOnePerRank(std::vector<RankSteps>& ranks, Report& report);
// For an analysis that keeps them all. `ranks` is sorted by rank.
template <typename Ranks>
void NoteRepeatedRanks(const Ranks& ranks, Report& report) {
  const auto is_same = [](const auto& a, const auto& b) { return a.rank == b.rank; };
  if (std::adjacent_find(ranks.begin(), ranks.end(), is_same) == ranks.end()) return;
  report.headlines.emplace_back(
      "Some ranks have several captures, and all are used. To analyse only one, specify its file "
      "or folder.");
}
// Adds the bars, the table of steps, each note once with its ranks, and any jump of a clock.
void DescribeSteps(const std::vector<RankSteps>& ranks, size_t terminal_rows, Report& report);
// Adds headlines, from the bars.
void DescribeMeanStep(const std::vector<RankSteps>& ranks, Report& report);

// Null for kNoStep.
Json StepJson(int32_t step);
// Of an even count, the lower one.
double Median(std::vector<double> values);
// "rank 3", "ranks 0-2".
std::string RanksText(const std::vector<int64_t>& ranks);

// Adds a headline. `who` is "rank 3", or "the base".
void WarnOfClockJump(const std::string& who, Report& report);
template <typename Ranks>
void WarnOfClockJumps(const Ranks& ranks, Report& report) {
  std::vector<int64_t> numbers;
  for (const auto& rank : ranks) {
    if (rank.has_clock_jump) numbers.push_back(rank.rank);
  }
  if (!numbers.empty()) WarnOfClockJump(RanksText(numbers), report);
}

}  // namespace npud::analysis
